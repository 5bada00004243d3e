# Five fine-tuned networks, for a GPU and the extra `deep`. Its accuracy is unmeasured: see docs/accuracy.md.
dataset: ../data/PH2Dataset
max_side: 600
preprocess: skin_tone
descriptor:
  type: finetune
  model: timm/convnext_tiny.fb_in22k_ft_in1k
  size: 384
  epochs: 15
  batch_size: 64
  learning_rate: 0.0002
  ensemble_size: 5

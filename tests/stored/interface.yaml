# The public names of release c9fc140. Each release adds its own; none may be removed.
exports: [Bag, BagDescriptor, BagOfFeatures, InputError, Lesion, LesionDescriptor, Model, PatchDescriptor, Results,
  lesion_descriptor, load_model, patch_descriptor, run, train]
signatures:
  run: [config, settings, out]
  train: [config, settings]
  load_model: [path, plugins]
  Model.predict: [self, images, masks, columns]
  Model.save: [self, path, overwrite]
  BagOfFeatures: [descriptor, delta, K, encoding, sampling, preprocess, max_side, seed, cache, jobs]
  BagOfFeatures.fit: [self, X, y]
  BagOfFeatures.transform: [self, X]
  patch_descriptor: [function]
  lesion_descriptor: [function]
  PatchDescriptor.describe: [self, lesion, patches]
  PatchDescriptor.names: [self]
  LesionDescriptor.measure: [self, lesion]
  BagDescriptor.bags: [self, lesions]
  Bag: [patches, features]
  Lesion: [rgb, mask]
attributes:
  Results: [summary, predictions, folds, baselines, selection, excluded, failures, classes, subgroups, by_lesion]
  Model: [classes, config]
options:
  dermbof: [--version]
  dermbof run: [--set, --out, --overwrite, --no-report, --pdf, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof sweep: [--set, --out, --overwrite, --no-report, --pdf, --dry-run, --cache, --cache-limit, --jobs, --scheduler,
    --quiet]
  dermbof demo: [--set, --out, --overwrite, --no-report, --pdf, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof features: [--set, --out, --overwrite, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof compare: [--against-first, --out, --overwrite, --no-report, --pdf]
  dermbof list: [--out, --overwrite]
  dermbof check: [--set, --out, --overwrite, --no-report, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof segment: [--model, --out, --overwrite, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof detect: [--masks, --method, --out, --overwrite, --no-report, --cache, --cache-limit, --jobs, --scheduler,
    --quiet]
  dermbof train: [--set, --validate, --out, --overwrite, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof predict: [--masks, --plugin, --columns, --format, --structures, --out, --overwrite, --no-report, --cache,
    --cache-limit, --jobs, --scheduler, --quiet]
  dermbof evaluate: [--set, --plugin, --columns, --out, --overwrite, --no-report, --pdf, --cache, --cache-limit,
    --jobs, --scheduler, --quiet]
  dermbof adapt: [--set, --plugin, --columns, --out, --overwrite, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof pixels: [--set, --out, --overwrite, --cache, --cache-limit, --jobs, --scheduler, --quiet]
  dermbof init: [--list, --out, --overwrite]
  dermbof cache: []
  dermbof cache info: [--cache]
  dermbof cache clear: [--cache]
config_keys:
  top level: [name, dataset, target, duplicates, plugins, max_side, preprocess, augment, views, average_views, sampling,
    descriptor, delta, K, encoding, fusion, classifier, balance, threshold, validation, permutations, subgroups,
    tune, sweep, select_by, seed]
  Source: [path, images, masks, sheet, id, image, mask, group, not_group, numbering, image_type, encoding, missing]
  Target: [column, classes, positive, negative]
  Subgroup: [column, cuts]
  preprocess.color_constancy: [power]
  preprocess.hair: []
  preprocess.reflections: []
  preprocess.skin_tone: []
  preprocess.field_scale: [side]
  preprocess.lesion_scale: [diameter]
  augment.flips: []
  augment.turns: []
  augment.color: [cast, contrast]
  augment.scale: [most]
  sampling.dense: [density]
  sampling.dog: [most]
  sampling.harris_laplace: [most]
  descriptor.color: [space, bins, preprocess, augment, delta, K, encoding, classifier]
  descriptor.color_moments: [space]
  descriptor.relative_color: [space]
  descriptor.glcm: [levels, directions, distance]
  descriptor.laws: [size, log]
  descriptor.gabor: [sigmas, orientations, log]
  descriptor.gradient: [of, bins]
  descriptor.lbp: [radii]
  descriptor.bands: []
  descriptor.sift: [cells]
  descriptor.joined: [parts]
  descriptor.shape: []
  descriptor.backbone: [model, revision, digest, tokens, layers, view, precision, size, mean, deviation]
  descriptor.dinov2: [model, revision, digest, tokens, layers, view, precision, size]
  descriptor.columns: [names, file, categories]
  descriptor.network_curvature: [lengths, colors, added, without]
  descriptor.network_sadeghi: [lengths, colors, added, without]
  descriptor.network_barata: [lengths, colors, added, without, contrast]
  descriptor.network_betta: [lengths, colors, added, without, periods]
  descriptor.network_shrestha: [lengths, colors, added, without]
  descriptor.network_anantha: [lengths, colors, added, without]
  descriptor.network_grana: [lengths, colors, added, without]
  descriptor.dots_curvature: [lengths, colors, added, without]
  descriptor.dots_skrovseth: [lengths, colors, added, without, contrast]
  descriptor.dots_yoshino: [lengths, colors, added, without, contrast]
  descriptor.dots_di_leo: [lengths, colors, added, without]
  descriptor.streaks_curvature: [lengths, colors, added, without]
  descriptor.streaks_sadeghi: [lengths, colors, added, without, regular]
  descriptor.streaks_betta: [lengths, colors, added, without, levels, ratio, sharpness]
  descriptor.streaks_mirzaalian: [lengths, colors, added, without, tubularness]
  descriptor.veil_relative: [lengths, colors, added, without]
  descriptor.veil_celebi: [lengths, colors, added, without]
  descriptor.veil_arroyo: [lengths, colors, added, without]
  descriptor.veil_di_leo: [lengths, colors, added, without]
  descriptor.regression_relative: [lengths, colors, added, without]
  descriptor.regression_di_leo: [lengths, colors, added, without]
  descriptor.pigmentation_di_leo: [lengths, colors, added, without]
  descriptor.blotches_stoecker: [lengths, colors, added, without, color]
  descriptor.blotches_khan: [lengths, colors, added, without]
  descriptor.blotches_madasu: [lengths, colors, added, without]
  descriptor.hypopigmentation_dalal: [lengths, colors, added, without]
  descriptor.vessels_betta: [lengths, colors, added, without]
  descriptor.mrf: [space]
  descriptor.tanaka: []
  descriptor.gola: [lengths, colors, added, without]
  descriptor.textons: [step, means, normalise]
  descriptor.scale_space: [step]
  descriptor.regions: [count]
  encoding.histogram: [compress, pca, assignment, power]
  encoding.pooled: [compress, statistics]
  encoding.vlad: [compress, pca, power]
  encoding.fisher: [compress, pca, power]
  encoding.mil: [compress, concepts]
  encoding.pixel_labels: [compress]
  encoding.labeller: [compress, labels, masks, attribute, classifier, measures]
  encoding.roc_thresholds: [compress, labels]
  classifier.svm: [kernel, C, gamma, landmarks]
  classifier.knn: [k, distance]
  classifier.adaboost: [rounds]
  classifier.logistic: [C]
  classifier.random_forest: [trees, leaf]
  classifier.decision_tree: [depth, leaf]
  classifier.gradient_boosting: [rounds, depth, rate]
  classifier.gaussian: [shrinkage]
  classifier.discriminant: [features, shrinkage]
  classifier.naive_bayes: [bins]
  classifier.boosted_svm: [kernel, C, gamma, landmarks, rounds]
  classifier.sklearn: [estimator, params]
  classifier.seven_point: [base, criteria, own_detectors]
  threshold.cost: [miss_weight]
  threshold.sensitivity: [at_least]
  threshold.native: []
  validation.kfold: [train_fraction, folds, repeats]
  validation.leave_one_out: [train_fraction]
  validation.holdout: [train_fraction, dataset, column, train, test]
  validation.by_column: [train_fraction, column]
result_columns:
  check/audit.csv: [id, class, group, width, height, mask, area, doubts, duplicate_set, left_out]
  check/ledger.csv: [kind, place, id, used, reason]
  compare/comparison.csv: [a, b, auc_difference, auc_difference_low, auc_difference_high, auc_p, auc_p_adjusted,
    balanced_accuracy_difference, balanced_accuracy_difference_low, balanced_accuracy_difference_high, balanced_accuracy_p,
    balanced_accuracy_p_adjusted, sensitivity_difference, sensitivity_difference_low, sensitivity_difference_high,
    sensitivity_p, sensitivity_p_adjusted, specificity_difference, specificity_difference_low, specificity_difference_high,
    specificity_p, specificity_p_adjusted, average_precision_difference, average_precision_difference_low, average_precision_difference_high,
    average_precision_p, average_precision_p_adjusted, mcnemar_p, mcnemar_p_adjusted]
  compare/methods.csv: [name, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low, specificity_high,
    balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high, cost, cost_low, cost_high,
    ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision, average_precision_low,
    average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high, brier, brier_low,
    brier_high, calibration_slope, calibration_slope_low, calibration_slope_high]
  detect/measures.csv: [id, mask, network_probability, network_present, dots_probability, dots_present, streaks_probability,
    streaks_present, veil_probability, veil_present, regression_probability, regression_present, network_curvature_fine_dark_p90,
    network_curvature_fine_dark_p99, network_curvature_fine_dark_p99.9, network_curvature_fine_light_p90, network_curvature_fine_light_p99,
    network_curvature_fine_balance_p3, network_curvature_fine_balance_p20, network_curvature_fine_balance_p50, network_curvature_fine_balance_p90,
    network_curvature_fine_balance_p99, network_curvature_middle_dark_p90, network_curvature_middle_dark_p99, network_curvature_middle_dark_p99.9,
    network_curvature_middle_light_p90, network_curvature_middle_light_p99, network_curvature_middle_balance_p3,
    network_curvature_middle_balance_p20, network_curvature_middle_balance_p50, network_curvature_middle_balance_p90,
    network_curvature_middle_balance_p99, network_curvature_density, network_curvature_links_mean, network_curvature_share,
    network_curvature_sectors_present, network_curvature_sector_variation, network_curvature_sector_asymmetry, network_curvature_blueness_p50,
    network_sadeghi_density, network_sadeghi_share, network_sadeghi_holes_per_lesion, network_sadeghi_lines_per_hole,
    network_sadeghi_links_mean, network_sadeghi_links_std, network_sadeghi_links_variation, network_sadeghi_link_length_mean,
    network_sadeghi_link_length_std, network_sadeghi_link_length_variation, network_sadeghi_hole_area_mean, network_sadeghi_hole_area_std,
    network_sadeghi_hole_area_variation, network_sadeghi_hole_contrast_mean, network_sadeghi_hole_contrast_std,
    network_sadeghi_hole_contrast_variation, network_sadeghi_thickness_mean, network_sadeghi_thickness_std, network_sadeghi_thickness_variation,
    network_sadeghi_hole_l_minus_skin, network_sadeghi_hole_a_minus_skin, network_sadeghi_hole_b_minus_skin, network_sadeghi_hole_l_std,
    network_sadeghi_hole_a_std, network_sadeghi_hole_b_std, network_sadeghi_line_l_minus_skin, network_sadeghi_line_a_minus_skin,
    network_sadeghi_line_b_minus_skin, network_sadeghi_line_l_std, network_sadeghi_line_a_std, network_sadeghi_line_b_std,
    network_sadeghi_lesion_l_minus_skin, network_sadeghi_lesion_a_minus_skin, network_sadeghi_lesion_b_minus_skin,
    network_sadeghi_lesion_l_std, network_sadeghi_lesion_a_std, network_sadeghi_lesion_b_std, network_sadeghi_sectors_present,
    network_sadeghi_sector_variation, network_sadeghi_sector_asymmetry, network_sadeghi_d20_average_contrast, network_sadeghi_d20_average_correlation,
    network_sadeghi_d20_average_homogeneity, network_sadeghi_d20_average_energy, network_sadeghi_d20_average_entropy,
    network_sadeghi_d20_range_contrast, network_sadeghi_d20_range_correlation, network_sadeghi_d20_range_homogeneity,
    network_sadeghi_d20_range_energy, network_sadeghi_d20_range_entropy, network_barata_line_share, network_barata_lines_per_region,
    network_barata_holes, network_barata_holes_per_lesion, network_barata_holes_per_region, network_barata_hole_area_mean,
    network_barata_hole_area_std, network_barata_hole_area_variation, network_barata_contrast_mean, network_barata_contrast_std,
    network_barata_contrast_variation, network_barata_share, network_barata_sectors_present, network_barata_sector_variation,
    network_barata_sector_asymmetry, network_barata_response_p50, network_barata_response_p90, network_barata_response_p99,
    network_betta_share, network_betta_line_share, network_betta_thickness_mean, network_betta_thickness_std, network_betta_thickness_variation,
    network_betta_gap_mean, network_betta_gap_std, network_betta_gap_variation, network_betta_contrast_mean, network_betta_contrast_std,
    network_betta_contrast_variation, network_betta_power_p10, network_betta_power_p50, network_betta_power_p90,
    network_betta_line_l_minus_skin, network_betta_line_a_minus_skin, network_betta_line_b_minus_skin, network_betta_line_l_std,
    network_betta_line_a_std, network_betta_line_b_std, network_betta_sectors_present, network_betta_sector_variation,
    network_betta_sector_asymmetry, network_betta_period, network_shrestha_d6_average_contrast, network_shrestha_d6_average_correlation,
    network_shrestha_d6_average_homogeneity, network_shrestha_d6_average_energy, network_shrestha_d6_average_entropy,
    network_shrestha_d6_range_contrast, network_shrestha_d6_range_correlation, network_shrestha_d6_range_homogeneity,
    network_shrestha_d6_range_energy, network_shrestha_d6_range_entropy, network_shrestha_d12_average_contrast,
    network_shrestha_d12_average_correlation, network_shrestha_d12_average_homogeneity, network_shrestha_d12_average_energy,
    network_shrestha_d12_average_entropy, network_shrestha_d12_range_contrast, network_shrestha_d12_range_correlation,
    network_shrestha_d12_range_homogeneity, network_shrestha_d12_range_energy, network_shrestha_d12_range_entropy,
    network_shrestha_d20_average_contrast, network_shrestha_d20_average_correlation, network_shrestha_d20_average_homogeneity,
    network_shrestha_d20_average_energy, network_shrestha_d20_average_entropy, network_shrestha_d20_range_contrast,
    network_shrestha_d20_range_correlation, network_shrestha_d20_range_homogeneity, network_shrestha_d20_range_energy,
    network_shrestha_d20_range_entropy, network_shrestha_d30_average_contrast, network_shrestha_d30_average_correlation,
    network_shrestha_d30_average_homogeneity, network_shrestha_d30_average_energy, network_shrestha_d30_average_entropy,
    network_shrestha_d30_range_contrast, network_shrestha_d30_range_correlation, network_shrestha_d30_range_homogeneity,
    network_shrestha_d30_range_energy, network_shrestha_d30_range_entropy, network_shrestha_d40_average_contrast,
    network_shrestha_d40_average_correlation, network_shrestha_d40_average_homogeneity, network_shrestha_d40_average_energy,
    network_shrestha_d40_average_entropy, network_shrestha_d40_range_contrast, network_shrestha_d40_range_correlation,
    network_shrestha_d40_range_homogeneity, network_shrestha_d40_range_energy, network_shrestha_d40_range_entropy,
    network_anantha_share, network_anantha_ngldm_small_number_emphasis, network_anantha_ngldm_large_number_emphasis,
    network_anantha_ngldm_number_nonuniformity, network_anantha_ngldm_second_moment, network_anantha_ngldm_entropy,
    network_anantha_laws_LE_p50, network_anantha_laws_LE_p90, network_anantha_laws_LS_p50, network_anantha_laws_LS_p90,
    network_anantha_laws_EL_p50, network_anantha_laws_EL_p90, network_anantha_laws_EE_p50, network_anantha_laws_EE_p90,
    network_anantha_laws_ES_p50, network_anantha_laws_ES_p90, network_anantha_laws_SL_p50, network_anantha_laws_SL_p90,
    network_anantha_laws_SE_p50, network_anantha_laws_SE_p90, network_anantha_laws_SS_p50, network_anantha_laws_SS_p90,
    network_grana_line_share, network_grana_lines_per_region, network_grana_holes, network_grana_holes_per_lesion,
    network_grana_holes_per_region, network_grana_hole_area_mean, network_grana_hole_area_std, network_grana_hole_area_variation,
    network_grana_contrast_mean, network_grana_contrast_std, network_grana_contrast_variation, network_grana_loose_ends,
    network_grana_width, network_grana_sector_mesh_mean, network_grana_sector_mesh_std, network_grana_sector_mesh_variation,
    network_grana_sector_end_mean, network_grana_sector_end_std, network_grana_sector_end_variation, network_grana_sector_ridge_mean,
    network_grana_sector_ridge_std, network_grana_sector_ridge_variation, network_grana_share, network_grana_coverage_sectors,
    network_grana_coverage_none, network_grana_coverage_partial, network_grana_coverage_complete, dots_curvature_fine_dark_p90,
    dots_curvature_fine_dark_p99, dots_curvature_fine_dark_p99.9, dots_curvature_fine_light_p90, dots_curvature_fine_light_p99,
    dots_curvature_fine_balance_p3, dots_curvature_fine_balance_p20, dots_curvature_fine_balance_p50, dots_curvature_fine_balance_p90,
    dots_curvature_fine_balance_p99, dots_curvature_middle_dark_p90, dots_curvature_middle_dark_p99, dots_curvature_middle_dark_p99.9,
    dots_curvature_middle_light_p90, dots_curvature_middle_light_p99, dots_curvature_middle_balance_p3, dots_curvature_middle_balance_p20,
    dots_curvature_middle_balance_p50, dots_curvature_middle_balance_p90, dots_curvature_middle_balance_p99, dots_curvature_coarse_dark_p90,
    dots_curvature_coarse_dark_p99, dots_curvature_coarse_dark_p99.9, dots_curvature_coarse_light_p90, dots_curvature_coarse_light_p99,
    dots_curvature_coarse_balance_p3, dots_curvature_coarse_balance_p20, dots_curvature_coarse_balance_p50, dots_curvature_coarse_balance_p90,
    dots_curvature_coarse_balance_p99, dots_curvature_round_share, dots_curvature_share, dots_curvature_sectors_present,
    dots_curvature_sector_variation, dots_curvature_sector_asymmetry, dots_skrovseth_count, dots_skrovseth_share,
    dots_skrovseth_density_contrast_2.4, dots_skrovseth_density_contrast_4, dots_skrovseth_density_contrast_8, dots_skrovseth_density_contrast_12,
    dots_skrovseth_density_prominence_2.5, dots_skrovseth_density_prominence_4, dots_skrovseth_density_prominence_6,
    dots_skrovseth_size0_score_p99, dots_skrovseth_size0_score_p99.9, dots_skrovseth_size1_score_p99, dots_skrovseth_size1_score_p99.9,
    dots_skrovseth_size2_score_p99, dots_skrovseth_size2_score_p99.9, dots_skrovseth_size_mean, dots_skrovseth_size_std,
    dots_skrovseth_size_variation, dots_skrovseth_contrast_mean, dots_skrovseth_contrast_std, dots_skrovseth_contrast_variation,
    dots_skrovseth_prominence_p50, dots_skrovseth_prominence_p90, dots_skrovseth_prominence_p100, dots_skrovseth_spacing_mean,
    dots_skrovseth_spacing_std, dots_skrovseth_spacing_variation, dots_skrovseth_offset, dots_skrovseth_peripheral,
    dots_skrovseth_sectors_present, dots_skrovseth_sector_variation, dots_skrovseth_sector_asymmetry, dots_skrovseth_dot_l_minus_skin,
    dots_skrovseth_dot_a_minus_skin, dots_skrovseth_dot_b_minus_skin, dots_skrovseth_dot_l_std, dots_skrovseth_dot_a_std,
    dots_skrovseth_dot_b_std, dots_yoshino_count, dots_yoshino_share, dots_yoshino_density_contrast_2.4, dots_yoshino_density_contrast_4,
    dots_yoshino_density_contrast_8, dots_yoshino_density_contrast_12, dots_yoshino_density_prominence_2.5, dots_yoshino_density_prominence_4,
    dots_yoshino_density_prominence_6, dots_yoshino_size0_score_p99, dots_yoshino_size0_score_p99.9, dots_yoshino_size1_score_p99,
    dots_yoshino_size1_score_p99.9, dots_yoshino_size_mean, dots_yoshino_size_std, dots_yoshino_size_variation,
    dots_yoshino_contrast_mean, dots_yoshino_contrast_std, dots_yoshino_contrast_variation, dots_yoshino_prominence_p50,
    dots_yoshino_prominence_p90, dots_yoshino_prominence_p100, dots_yoshino_spacing_mean, dots_yoshino_spacing_std,
    dots_yoshino_spacing_variation, dots_yoshino_offset, dots_yoshino_peripheral, dots_yoshino_sectors_present,
    dots_yoshino_sector_variation, dots_yoshino_sector_asymmetry, dots_yoshino_dot_l_minus_skin, dots_yoshino_dot_a_minus_skin,
    dots_yoshino_dot_b_minus_skin, dots_yoshino_dot_l_std, dots_yoshino_dot_a_std, dots_yoshino_dot_b_std, dots_di_leo_count,
    dots_di_leo_share, dots_di_leo_size_mean, dots_di_leo_size_std, dots_di_leo_size_variation, dots_di_leo_l_std,
    dots_di_leo_a_std, dots_di_leo_b_std, dots_di_leo_spacing_mean, dots_di_leo_spacing_std, dots_di_leo_spacing_variation,
    dots_di_leo_offset, dots_di_leo_peripheral, dots_di_leo_sectors_present, dots_di_leo_sector_variation, dots_di_leo_sector_asymmetry,
    streaks_curvature_fine_radial_p50, streaks_curvature_fine_radial_p75, streaks_curvature_fine_radial_p90, streaks_curvature_fine_radial_p97,
    streaks_curvature_coarse_radial_p50, streaks_curvature_coarse_radial_p75, streaks_curvature_coarse_radial_p90,
    streaks_curvature_coarse_radial_p97, streaks_curvature_darkness, streaks_curvature_share, streaks_curvature_sectors_present,
    streaks_curvature_sector_variation, streaks_curvature_sector_asymmetry, streaks_sadeghi_count, streaks_sadeghi_per_100_border_pixels,
    streaks_sadeghi_band_share, streaks_sadeghi_valid_share, streaks_sadeghi_regular, streaks_sadeghi_irregular,
    streaks_sadeghi_length_mean, streaks_sadeghi_length_std, streaks_sadeghi_length_variation, streaks_sadeghi_contrast_mean,
    streaks_sadeghi_contrast_std, streaks_sadeghi_contrast_variation, streaks_sadeghi_radial_energy_p50, streaks_sadeghi_radial_energy_p90,
    streaks_sadeghi_radial_energy_p99, streaks_sadeghi_sectors_present, streaks_sadeghi_sector_variation, streaks_sadeghi_sector_asymmetry,
    streaks_sadeghi_streak_l_minus_skin, streaks_sadeghi_streak_a_minus_skin, streaks_sadeghi_streak_b_minus_skin,
    streaks_sadeghi_streak_l_std, streaks_sadeghi_streak_a_std, streaks_sadeghi_streak_b_std, streaks_sadeghi_band_l_minus_skin,
    streaks_sadeghi_band_a_minus_skin, streaks_sadeghi_band_b_minus_skin, streaks_sadeghi_band_l_std, streaks_sadeghi_band_a_std,
    streaks_sadeghi_band_b_std, streaks_betta_parts, streaks_betta_irregularity_most, streaks_betta_irregularity_mean,
    streaks_betta_irregularity_std, streaks_betta_irregularity_variation, streaks_betta_border_l_minus_skin, streaks_betta_border_a_minus_skin,
    streaks_betta_border_b_minus_skin, streaks_betta_border_l_std, streaks_betta_border_a_std, streaks_betta_border_b_std,
    streaks_betta_fingers_p50, streaks_betta_fingers_p90, streaks_mirzaalian_band0_flux_mean, streaks_mirzaalian_band0_flux_std,
    streaks_mirzaalian_band0_flux_variation, streaks_mirzaalian_band0_radial, streaks_mirzaalian_band1_flux_mean,
    streaks_mirzaalian_band1_flux_std, streaks_mirzaalian_band1_flux_variation, streaks_mirzaalian_band1_radial,
    streaks_mirzaalian_band2_flux_mean, streaks_mirzaalian_band2_flux_std, streaks_mirzaalian_band2_flux_variation,
    streaks_mirzaalian_band2_radial, streaks_mirzaalian_band3_flux_mean, streaks_mirzaalian_band3_flux_std, streaks_mirzaalian_band3_flux_variation,
    streaks_mirzaalian_band3_radial, streaks_mirzaalian_band4_flux_mean, streaks_mirzaalian_band4_flux_std, streaks_mirzaalian_band4_flux_variation,
    streaks_mirzaalian_band4_radial, veil_relative_blueness_p50, veil_relative_blueness_p90, veil_relative_blueness_p99,
    veil_relative_dark_blueness_p50, veil_relative_dark_blueness_p90, veil_relative_dark_blueness_p99, veil_relative_darkness,
    veil_relative_picture_share, veil_relative_share, veil_celebi_share, veil_celebi_largest_share, veil_celebi_circularity,
    veil_celebi_ellipticity, veil_celebi_chromaticity_r, veil_celebi_chromaticity_g, veil_celebi_chromaticity_b,
    veil_celebi_ratio_r, veil_celebi_ratio_g, veil_celebi_ratio_b, veil_celebi_ratio_share_r, veil_celebi_ratio_share_g,
    veil_celebi_ratio_share_b, veil_celebi_difference_r, veil_celebi_difference_g, veil_celebi_difference_b, veil_celebi_difference_share_r,
    veil_celebi_difference_share_g, veil_celebi_difference_share_b, veil_celebi_entropy, veil_celebi_contrast, veil_celebi_correlation,
    veil_celebi_blueness_p50, veil_celebi_blueness_p90, veil_celebi_blueness_p99, veil_arroyo_share, veil_arroyo_parts,
    veil_arroyo_largest_share, veil_arroyo_largest_pixels, veil_arroyo_largest_offset, veil_arroyo_dispersion, veil_arroyo_irregularity,
    veil_arroyo_circularity, veil_arroyo_solidity, veil_arroyo_eccentricity, veil_arroyo_ellipticity, veil_arroyo_sectors_present,
    veil_arroyo_sector_variation, veil_arroyo_sector_asymmetry, veil_arroyo_veil_l_minus_skin, veil_arroyo_veil_a_minus_skin,
    veil_arroyo_veil_b_minus_skin, veil_arroyo_veil_l_std, veil_arroyo_veil_a_std, veil_arroyo_veil_b_std, veil_arroyo_yellow_p1,
    veil_arroyo_yellow_p10, veil_arroyo_yellow_p50, veil_arroyo_dark_share, veil_di_leo_share, veil_di_leo_largest_share,
    veil_di_leo_largest_offset, veil_di_leo_solidity, veil_di_leo_regions, veil_di_leo_bluest_share, veil_di_leo_bluest_l_minus_skin,
    veil_di_leo_bluest_a_minus_skin, veil_di_leo_bluest_b_minus_skin, veil_di_leo_bluest_l_std, veil_di_leo_bluest_a_std,
    veil_di_leo_bluest_b_std, regression_relative_clearing_p50, regression_relative_clearing_p90, regression_relative_clearing_p99,
    regression_relative_pale_clearing_p50, regression_relative_pale_clearing_p90, regression_relative_pale_clearing_p99,
    regression_relative_share, regression_di_leo_share, regression_di_leo_parts, regression_di_leo_largest_share,
    regression_di_leo_largest_pixels, regression_di_leo_largest_offset, regression_di_leo_dispersion, regression_di_leo_irregularity,
    regression_di_leo_circularity, regression_di_leo_solidity, regression_di_leo_eccentricity, regression_di_leo_ellipticity,
    regression_di_leo_sectors_present, regression_di_leo_sector_variation, regression_di_leo_sector_asymmetry, regression_di_leo_palest_l_minus_skin,
    regression_di_leo_palest_a_minus_skin, regression_di_leo_palest_b_minus_skin, regression_di_leo_palest_l_std,
    regression_di_leo_palest_a_std, regression_di_leo_palest_b_std, regression_di_leo_regions, regression_di_leo_pixels,
    regression_di_leo_lesion_pixels, regression_di_leo_pallor_p50, regression_di_leo_pallor_p90, regression_di_leo_pallor_p99,
    regression_di_leo_inner_l_minus_skin, regression_di_leo_inner_a_minus_skin, regression_di_leo_inner_b_minus_skin,
    regression_di_leo_inner_l_std, regression_di_leo_inner_a_std, regression_di_leo_inner_b_std, pigmentation_di_leo_share,
    pigmentation_di_leo_parts, pigmentation_di_leo_largest_share, pigmentation_di_leo_largest_pixels, pigmentation_di_leo_largest_offset,
    pigmentation_di_leo_dispersion, pigmentation_di_leo_irregularity, pigmentation_di_leo_circularity, pigmentation_di_leo_solidity,
    pigmentation_di_leo_eccentricity, pigmentation_di_leo_ellipticity, pigmentation_di_leo_sectors_present, pigmentation_di_leo_sector_variation,
    pigmentation_di_leo_sector_asymmetry, blotches_stoecker_largest_offset, blotches_stoecker_share, blotches_stoecker_largest_share,
    blotches_stoecker_parts, blotches_stoecker_largest_pixels, blotches_stoecker_irregularity, blotches_khan_largest_offset,
    blotches_khan_share, blotches_khan_largest_share, blotches_khan_parts, blotches_khan_largest_pixels, blotches_khan_irregularity,
    blotches_khan_fuzzy_share, blotches_khan_fuzzy_r, blotches_khan_fuzzy_g, blotches_khan_fuzzy_b, blotches_khan_asymmetry_major,
    blotches_khan_asymmetry_minor, blotches_khan_asymmetry_diagonal, blotches_khan_asymmetry_range, blotches_madasu_largest_offset,
    blotches_madasu_share, blotches_madasu_largest_share, blotches_madasu_parts, blotches_madasu_largest_pixels,
    blotches_madasu_irregularity, blotches_madasu_sectors_present, blotches_madasu_sector_variation, blotches_madasu_sector_asymmetry,
    blotches_madasu_darkest_entropy, blotches_madasu_darkest_l_minus_skin, blotches_madasu_darkest_a_minus_skin,
    blotches_madasu_darkest_b_minus_skin, blotches_madasu_darkest_l_std, blotches_madasu_darkest_a_std, blotches_madasu_darkest_b_std,
    hypopigmentation_dalal_outer_decile_ratio, hypopigmentation_dalal_inner_deciles_ratio, hypopigmentation_dalal_parts_per_10000_pixels,
    hypopigmentation_dalal_largest_pixels, hypopigmentation_dalal_largest_share, hypopigmentation_dalal_share, hypopigmentation_dalal_largest_offset,
    hypopigmentation_dalal_dispersion, hypopigmentation_dalal_irregularity, vessels_betta_share, vessels_betta_red_share,
    vessels_betta_dotted, vessels_betta_linear, vessels_betta_size_mean, vessels_betta_size_std, vessels_betta_size_variation,
    vessels_betta_redness_p99, vessels_betta_sectors_present, vessels_betta_sector_variation, vessels_betta_sector_asymmetry]
  list.csv: [folder, date, K, images, rows, config, sensitivity, sensitivity_low, sensitivity_high, specificity,
    specificity_low, specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low,
    auc_high, cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high, calibration_slope, calibration_slope_low, calibration_slope_high, auc_p, command]
  predict/batch.csv: [images, p, shifted]
  predict/predictions.csv: [id, predicted, score, called, unfamiliar, novelty, mask, threshold]
  run/baselines.csv: [baseline, config, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low,
    specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high,
    cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high, calibration_slope, calibration_slope_low, calibration_slope_high]
  run/by-lesion.csv: [config, count, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low,
    specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high,
    cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high, calibration_slope, calibration_slope_low, calibration_slope_high]
  run/classes.csv: [config, class, count, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low,
    specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high,
    cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high, calibration_slope, calibration_slope_low, calibration_slope_high]
  run/cohort.csv: [config, column, value, all, class not melanoma, class melanoma]
  run/folds.csv: [config, repeat, fold, train, labelled, test, tn, fp, fn, tp, threshold]
  run/images.csv: [id, group, mask, area, pixels]
  run/ledger.csv: [kind, place, id, used, reason]
  run/predictions.csv: [config, repeat, fold, id, truth, predicted, score, group]
  run/run.json: [format, experiment, date, command, versions, networks, data_digest, images, classes, best_config,
    names, seconds, cache, exclusions, automatic_masks, failures, understood, notes]
  run/subgroups.csv: [config, column, value, count, positives, sensitivity, sensitivity_low, sensitivity_high, specificity,
    specificity_low, specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low,
    auc_high, cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high, calibration_slope, calibration_slope_low, calibration_slope_high]
  run/summary.csv: [config, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low, specificity_high,
    balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high, cost, cost_low, cost_high,
    ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision, average_precision_low,
    average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high, brier, brier_low,
    brier_high, calibration_slope, calibration_slope_low, calibration_slope_high, auc_p]
  sweep/selection.csv: [config, rows, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low,
    specificity_high, balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high,
    cost, cost_low, cost_high, ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision,
    average_precision_low, average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high,
    brier, brier_low, brier_high]
  sweep/summary.csv: [config, K, sensitivity, sensitivity_low, sensitivity_high, specificity, specificity_low, specificity_high,
    balanced_accuracy, balanced_accuracy_low, balanced_accuracy_high, auc, auc_low, auc_high, cost, cost_low, cost_high,
    ppv, ppv_low, ppv_high, npv, npv_low, npv_high, f1, f1_low, f1_high, average_precision, average_precision_low,
    average_precision_high, specificity_at_95, specificity_at_95_low, specificity_at_95_high, brier, brier_low,
    brier_high, calibration_slope, calibration_slope_low, calibration_slope_high, auc_p]
stored_keys:
  adapted v1: [source, merged, local, known, slopes, bias, share, threshold, priors]
  baseline v1: [mean, deviation, stack]
  boosted trees v1: [trees, rounds, rate]
  branch v1: [encoders, scales]
  checklist v1: [criteria, branches, ruled]
  class gaussians v1: [means, whiteners, offsets]
  column schema v1: [columns]
  familiarity v1: [mean, factor, references, limit]
  fisher v1: [space, mixture, power]
  forest v1: [trees, smoothing]
  fusion v1: [slopes, bias, shares]
  gaussian classifier v1: [gaussians, selected]
  gaussian mixture v1: [weights, means, variances]
  histogram v1: [space, centres, temperature, power]
  imputed v1: [medians, with_blanks, scaling]
  joint fusion v1: [slopes, bias, shares]
  label shares v1: [space, labeller]
  labeller v1: [has_standing, is_gated, space, classifier, threshold, measures, scaling]
  linear v1: [slopes, bias]
  mil v1: [space, concepts]
  naive bayes v1: [edges, log_shares, log_priors]
  neighbours v1: [k, distance, vectors, votes]
  patch space v1: [compress, scaling, axes]
  perceptron v1: [weights, biases, activation]
  pipeline v1: [classes, branches, learner, familiarity, tile_side, schemas, baselines, training_images, plugin_checks,
    usual_look, validated, as_in_format_1]
  plug-in check v1: [code, values]
  pooled v1: [statistics, compress, scaling]
  projected gaussians v1: [axes, gaussians]
  projection v1: [origin, directions]
  roc thresholds v1: [least]
  scaling v1: [kept, mean, factor]
  shifted v1: [trees, bias]
  stack v1: [classifiers, fusions, threshold, priors, joint]
  stumps v1: [features, thresholds, below, above]
  support vectors v1: [kernel, gamma, origin, vectors, coefficients, bias]
  training images v1: [sketches]
  trees v1: [roots, depth, children, feature, threshold, value]
  unchanged v1: []
  validated v1: [metrics, images, how]
  vlad v1: [space, centres, power]
  weighted vote v1: [voters, votes]
random_streams: {adaptation folds: 983256, batch: 371403, bootstrap: 803873, classifier: 799470, codebook: 288893,
  copies: 801139, familiar: 207428, folds: 807926, inner folds: 888257, lesion: 759481, permutation: 469185, pixels: 278149,
  probe: 964469, shuffles: 540323, thinning: 539018, train fraction: 432901, tuning folds: 470353, view: 686204}

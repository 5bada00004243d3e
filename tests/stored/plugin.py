import dermbof


@dermbof.lesion_descriptor
def darkness(rgb, mask):
    return rgb[mask].mean(axis=0)

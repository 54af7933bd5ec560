"""Fu, Cao and Tu's method: cues of colour clusters, in each image and in the group."""

"""A frame's points in, measured bolts out."""

"""Where each vehicle of a train begins and ends, its type, and which vehicle it is.

`cutting.py` finds the vehicles by their shapes, and `recognise.py` settles each one's type and name by its fasteners.
"""

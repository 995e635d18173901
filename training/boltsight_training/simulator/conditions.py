"""How one pass of a sound vehicle differs from the next."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conditions:
    """Each is a strength: 0 is off, and 1 is the hard case that its comment describes."""

    #: Bogies ride up to 20 mm, shift up to 6 mm sideways, and yaw up to 1°.
    bogies: float = 0.0
    #: Axles ride up to 12 mm against their bogie.
    axles: float = 0.0
    #: Hoses and levers swing.
    swing: float = 0.0
    #: Axles are met at any rotation, and roll on while they are scanned.
    spin: float = 0.0
    #: A crust of about 0.5 mm, with clods. Most of it stays from pass to pass, and the rest comes and goes.
    dirt: float = 0.0
    #: The share of the dirt and grease that has just been washed off.
    wash: float = 0.0
    #: No strength, but the number of earlier washes. After each, dirt and grease gather in a new pattern.
    washes: int = 0
    #: Dark smears of up to 2 mm on a sixth of the surface, from which many points are lost.
    grease: float = 0.0
    #: Hanging drops, wet patches that return nothing, and spray in the air.
    rain: float = 0.0
    #: False heights on bright heads and at edges.
    glints: float = 0.0
    #: Six clumps on each metre, which bury what is under them.
    snow: float = 0.0
    #: A glaze that the laser enters on a third of the surface, and four icicles on each metre.
    ice: float = 0.0
    #: The scanner shakes by 0.2 mm RMS along each axis.
    shaking: float = 0.0
    #: The speed is anything from 0.4 to 2 times the motion's.
    speed: float = 0.0


CALM = Conditions()
EVERYDAY = Conditions(bogies=1, axles=1, swing=1, spin=1, dirt=0.6, grease=0.2, glints=0.3, shaking=0.25, speed=0.4)

"""How much evidence is enough. All steps of inspection use these same bounds."""

import math

#: A value that is so many standard deviations off belongs to something else.
OUTLIER_SIGMAS = 3.0
#: As a log-likelihood, odds of 20 to 1. No one piece of evidence counts for more, as one lost cover must not decide.
LIKELY = 3.0
#: Two such pieces decide: odds of 400 to 1.
DECISIVE = 2 * LIKELY
#: The chance that is left for the other side of what is likely. It is the prior of any event that is merely unusual.
UNLIKELY = math.exp(-LIKELY)

#: Fewer points than this may all be strays.
LEAST_POINTS = 10
#: Fewer heads or passes than this tell nothing of what they share, as each may be wrong for a reason of its own.
LEAST_WITNESSES = 4
#: So many points stand for a whole surface. More take longer, and share their errors.
SAMPLE_POINTS = 3000
#: In spacings: the narrowest cell that always has a point.
CELL_SPACINGS = 1.25
#: Rounds of reweighting, after which a robust fit hardly changes.
ROBUST_ROUNDS = 4

#: A smaller share of some shapes, or of a surface, is too little to go by. It may be only a head, a stone or strays.
MINOR_SHARE = 0.2
#: A place is seen with this share of the points that it would have in full view. Shadow and glare take the others.
SEEN_SHARE = 0.25
#: The share of a place's points that has to agree. The others may lie on a wire, a glint or an edge.
CLEAR_MAJORITY = 0.7

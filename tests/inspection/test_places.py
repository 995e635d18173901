import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from boltsight.geometry.poses import Pose
from boltsight.reference.places import Places


@given(st.integers(0, 99), st.integers(0, 60), st.sampled_from([1.0, 300.0, 1e6]), st.floats(0, 3))
def test_lookups_equal_brute_force(seed, count, extent, reach):
    rng = np.random.default_rng(seed)
    poses = [Pose(center, np.zeros(3), 9.0) for center in rng.uniform(-extent, extent, (count, 3))]
    places, center = Places(poses), rng.uniform(-extent, extent, 3)
    for pose in poses[::3]:
        places.remove(pose)
    gaps = {pose: np.linalg.norm(pose.center - center) for pose in poses if pose not in poses[::3]}
    assert list(places) == list(gaps)
    assert places.within(center, reach * extent) == [pose for pose, gap in gaps.items() if gap <= reach * extent]
    assert places.nearest(center, 5) == sorted(gaps, key=gaps.get)[:5]

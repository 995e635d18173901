import pytest


@pytest.fixture
def toy(monkeypatch):
    """Every task is the toy one."""
    from training.toy import ToyJob

    for module in ("boltsight_training.loop", "boltsight_export.convert", "boltsight_training.job"):
        monkeypatch.setattr(f"{module}.job_type", lambda task: ToyJob)
    return ToyJob

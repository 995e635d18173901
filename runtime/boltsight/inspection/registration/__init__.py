"""Where each point of a scan lies on its reference, and how sure that is."""

from boltsight.inspection.registration.registered_scan import RegisteredScan
from boltsight.inspection.registration.registrar import Registrar, warm_up
from boltsight.inspection.registration.result import Registration
from boltsight.inspection.registration.rigid.alignment import RegistrationFailure
from boltsight.inspection.registration.rigid.searched import Poses
from boltsight.inspection.registration.uncertainty import PlaceUncertainty

__all__ = ["PlaceUncertainty", "Poses", "RegisteredScan", "Registrar", "Registration", "RegistrationFailure", "warm_up"]

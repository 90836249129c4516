from .learners.certificate import Certificate as Certificate
from .learners.certificate import Trace as Trace
from .learners.tuning import Tuned as Tuned
from .support.saving import load as load

from ._broadcast import Result as Result
from ._histogram_dependence import histogram_dependence as histogram_dependence
from ._infomax import infomax as infomax
from .adaptive.solver import ica as ica
from .fixed_point.solver import fastica as fastica
from .whitening.whiten import Whitened as Whitened
from .whitening.whiten import whiten as whiten

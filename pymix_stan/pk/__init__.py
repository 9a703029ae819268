"""Population pharmacokinetics with a mixture over the subjects."""

from pymix_stan.pk.fit import PKFit
from pymix_stan.pk.model import PopulationPK

__all__ = ["PKFit", "PopulationPK"]

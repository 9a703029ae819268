"""Population pharmacokinetics with a mixture over the subjects."""

from pymix_stan.models.pk.fit import PKFit
from pymix_stan.models.pk.model import PopulationPK

__all__ = ["PKFit", "PopulationPK"]

from jaxsterile.experiments import Experiment, combine, load
from jaxsterile.oscillation import NULL, Sterile, probability

"""The networks that came after BERT's. Each is an `Encoder`, and its file holds all that it does otherwise."""

from minbert.encoder import Encoder
from minbert.networks.deberta import Deberta
from minbert.networks.modernbert import ModernBert
from minbert.networks.mpnet import MPNet

NETWORKS: dict[str, type[Encoder]] = {"bert": Encoder, "mpnet": MPNet, "deberta": Deberta, "modernbert": ModernBert}

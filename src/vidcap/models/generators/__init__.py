"""Every kind of generator. Importing a kind here makes it known to recipes."""

from vidcap.models.generators.lstm import Lstm as Lstm
from vidcap.models.generators.pretrained import Pretrained as Pretrained

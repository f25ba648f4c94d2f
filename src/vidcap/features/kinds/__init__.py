"""Every kind of feature. Importing a kind here makes it known to recipes."""

from vidcap.features.kinds.frames import Frames as Frames
from vidcap.features.kinds.precomputed import Precomputed as Precomputed
from vidcap.features.kinds.pyramid import Pyramid as Pyramid
from vidcap.features.kinds.segments import Segments as Segments
from vidcap.features.kinds.tokens import Tokens as Tokens
from vidcap.features.kinds.trajectories import Trajectories as Trajectories

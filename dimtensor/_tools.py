"""The public names that work on whole functions. Code that only computes never loads them."""

from dimtensor.autograd import *
from dimtensor.checking import *
from dimtensor.chunked.mapping import *
from dimtensor.compiler.compiling import *
from dimtensor.infer.inference import *

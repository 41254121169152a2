# A module that calls kernels through KM_BEST cimports this, which gives it the path in use.
from kernmend._ext.runtime cimport path

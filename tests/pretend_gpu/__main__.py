import runpy
import sys

from tests.pretend_gpu import install

install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)

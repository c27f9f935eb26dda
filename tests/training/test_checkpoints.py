import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

from fsldist.runs.checkpoints import TYPE_NAMES, _serialised

TENSORS = st.tuples(st.sampled_from(list(TYPE_NAMES)), st.lists(st.integers(0, 3), max_size=3))


@given(st.dictionaries(st.text(min_size=1), TENSORS, min_size=1))
def test_the_library_reads_what_we_write(described):
    torch.manual_seed(0)
    tensors = {name: (9 * torch.rand(shape)).to(dtype).transpose(0, -1) for name, (dtype, shape) in described.items()}
    torch.testing.assert_close(safetensors.torch.load(bytes(_serialised(tensors))), tensors, rtol=0, atol=0)

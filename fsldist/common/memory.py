"""Running out of memory: a smaller batch where that will do, and else one message."""

from collections.abc import Callable

from fsldist.common.errors import UserError

# Only torch's own GPU allocator raises a type for it. The others raise RuntimeError, with these words.
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):
        return any(words in str(error) for words in _OUT_OF_MEMORY)
    return isinstance(error, MemoryError)


def out_of_memory(error: BaseException, remedy: str) -> UserError:
    details = str(error).partition("\n")[0].partition(" If reserved but unallocated")[0]
    return UserError(f"There is too little memory. {remedy} {details}".strip())


def in_batches_that_fit[Output](work: Callable[[int], Output], batch_size: int) -> Output:
    """`work(batch_size)`, done again with half the batch for as long as memory runs out."""
    while True:
        try:
            return work(batch_size)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise out_of_memory(error, "Not even a batch of one fits.") from None
        batch_size //= 2

from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_forms.jobs.masking import OutputMasker
from sidelane_forms.jobs.output import JobOutputStore, JobOutputWriter, get_last_lines

deterministic = settings(derandomize=True, max_examples=150, deadline=None)


@deterministic
@given(st.text("ab\n"), st.integers(0, 6))
def test_last_lines_matches_tail(text, count):
    lines = text.splitlines(keepends=True)
    assert get_last_lines(text, count) == "".join(lines[-count:] if count else [])


@deterministic
@given(st.text("xyz9!", min_size=1, max_size=12), st.integers(1, 9))
def test_password_of_any_length_is_masked_across_chunks(password, size):
    text, masker = f'msg: "{password}"\nand {password}', OutputMasker([password])
    masked = "".join(
        masker.feed(text[offset : offset + size]) for offset in range(0, len(text), size)
    )
    assert masked + masker.flush() == 'msg: "[secret]"\nand [secret]'


async def test_output_over_the_limit_retains_head_and_tail():
    chunks = []

    class FakeOutputStore(JobOutputStore):
        def __init__(self):
            pass

        async def get_size(self, job_id):
            return 0

        async def insert_chunk(self, job_id, start, text):
            chunks.append(text)

    async with JobOutputWriter(FakeOutputStore(), [1], [], 5) as writer:
        for text in "start", "x" * 1_000_000, "recap":
            await writer.write(text)
    stored_output = "".join(chunks)
    assert stored_output.startswith("start\n[Output truncated") and stored_output.endswith("xrecap")
    assert len(stored_output) < 200_000

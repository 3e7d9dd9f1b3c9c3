import asyncio
import sys
import threading
from types import SimpleNamespace

from sidelane_core.imports import import_in_thread

SLOW_MODULE = """
import import_events
import_events.started.set()
assert import_events.released.wait(30)
IS_COMPLETE = True
"""


async def test_loop_runs_during_the_import_and_every_caller_waits_for_it(tmp_path, monkeypatch):
    events = SimpleNamespace(started=threading.Event(), released=threading.Event())
    monkeypatch.setitem(sys.modules, "import_events", events)
    (tmp_path / "slow_module.py").write_text(SLOW_MODULE)
    monkeypatch.syspath_prepend(tmp_path)

    first_import = asyncio.create_task(import_in_thread("slow_module"))
    await asyncio.to_thread(events.started.wait, 30)
    second_import = asyncio.create_task(import_in_thread("slow_module"))
    done, _ = await asyncio.wait([first_import, second_import], timeout=0.05)
    events.released.set()
    await asyncio.gather(first_import, second_import)

    assert not done
    assert sys.modules.pop("slow_module").IS_COMPLETE

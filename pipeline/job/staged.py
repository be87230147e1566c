"""What a process loads once from a build's staged files, and shares among its tasks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from numerologic_core.artifacts.storage import Folder
from pipeline.curation.decontamination import Decontaminator
from pipeline.tokenization.encoder import Encoder


class Staged:
    """This process's encoders, and its index of questions."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._prepared = ""
        self._idle: list[Encoder] = []
        self._decontaminator: Decontaminator | None = None

    @contextmanager
    def encoder(self, name: str, folder: Folder) -> Iterator[Encoder]:
        """Lend an encoder of the named tokenizers. One that was used before has a warm cache."""
        with self._lock:
            if self._prepared != name:
                self._shared = Encoder.read(folder)
                self._prepared, self._idle = name, []
            idle = self._idle
            encoder = idle.pop() if idle else Encoder(*self._shared)
        try:
            yield encoder
        finally:
            with self._lock:
                idle.append(encoder)

    def decontaminator(self, sha256: str, folder: Folder) -> Decontaminator:
        """Return the index of the questions with this checksum."""
        with self._lock:
            if not self._decontaminator or self._decontaminator.sha256 != sha256:
                self._decontaminator = Decontaminator.read(folder)
            return self._decontaminator

    def keep(self, decontaminator: Decontaminator) -> None:
        """Take an index that this process has made, which saves reading it back."""
        with self._lock:
            self._decontaminator = decontaminator

    def release(self) -> None:
        """Free the memory, once a build has ended."""
        with self._lock:
            self._prepared, self._idle, self._decontaminator = "", [], None

"""A folder on this machine that stands for one in an object store.

A stored folder is one with a manifest. Pulling brings only the manifest and notes the folder's
origin, from which `origin.fetch` gets the other files when they are first read. A store cannot
rename, so a folder is there when its manifest is: that is written last, and removed first.
"""

import glob
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from clickforest.pipeline.stored import manifest, origin
from clickforest.runtime import atomic, object_store, storage
from clickforest.runtime.errors import UserError

_UNFINISHED = ".clickforest/unfinished.json"
"""Names the folders that a push is changing, for the next one to clear if it is killed."""
_urls: dict[str, str] = {}
"""Of the mirrors that are open."""


def shown(text: object) -> str:
    """A path or a message, with URLs in place of the mirrors' paths."""
    text = str(text)
    for folder, url in list(_urls.items()):
        text = text.replace(folder, url)
    return text


@contextmanager
def shown_as(folder: Path, url: str) -> Iterator[None]:
    """Within it, `shown` and users' errors name the URL."""
    _urls[str(folder)] = url
    try:
        yield
    except UserError as error:
        error.args = tuple(shown(part) if isinstance(part, str) else part for part in error.args)
        raise
    finally:
        _urls.pop(str(folder), None)


class Mirror:
    """Names are paths from its top. Hidden folders, and those in `private`, are never pushed."""

    def __init__(self, url: str, folder: Path, private: Sequence[str] = ()) -> None:
        self.url, self.folder, self._private = url, folder, private
        self._folders: dict[str, object_store.Entry | None] = {}
        """The stored folders that both sides have, each with its manifest as it was listed."""
        self._files: dict[str, list[float]] = {}
        """The other files that both sides have, each with its local stamp."""

    def list_folders(self, parts: Iterable[str]) -> dict[str, object_store.Entry]:
        """The store's folders at or below these names, each with its manifest."""
        found = {}
        for part in parts:
            for path, entry in object_store.objects(f"{self.url}/{part}").items():
                name = PurePosixPath(part, path)
                is_hidden = any(step.startswith(".") for step in path.split("/"))
                if name.name == manifest.NAME and not is_hidden:
                    found[str(name.parent)] = entry
        return {
            name: entry
            for name, entry in found.items()
            if not any(str(parent) in found for parent in PurePosixPath(name).parents)
        }

    def pull_folders(
        self,
        listed: dict[str, object_store.Entry],
        is_urgent: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """Makes the folders here those that were listed. Urgent ones appear with their files."""

        def pull(name: str) -> None:
            with suppress(object_store.Missing):  # it was removed since it was listed
                self.pull_folder(name, is_urgent(name))
                self._folders[name] = listed[name]

        object_store.each(pull, [n for n in listed if self._folders.get(n) != listed[n]])
        for name in self._folders.keys() - listed.keys():
            atomic.remove(self.folder / name)
            del self._folders[name]

    def pull_folder(self, name: str, with_files: bool) -> None:
        with atomic.publishing(self.folder / name) as draft:
            storage.download(f"{self.url}/{name}/{manifest.NAME}", draft / manifest.NAME)
            origin.note(draft, f"{self.url}/{name}")
            if with_files:
                origin.fetch(draft)

    def pull_files(self, patterns: Iterable[str]) -> None:
        def pull(url: str) -> None:
            name = url.removeprefix(f"{self.url}/")
            storage.download(url, self.folder / name)
            self._files[name] = self._stamp(name)

        top = glob.escape(self.url)
        object_store.each(pull, [url for end in patterns for url in storage.match(f"{top}/{end}")])

    def push(self) -> None:
        """Uploads the changed folders, then the changed files, and then removes what has gone."""
        folders, files = self._contents()
        changed = [n for n in folders if origin.url_of(self.folder / n) != f"{self.url}/{n}"]
        gone = sorted(self._folders.keys() - folders)
        if changed or gone:
            with storage.create(f"{self.url}/{_UNFINISHED}") as file:
                file.write(json.dumps([*changed, *gone]).encode())
        for name in changed:
            self._upload_folder(name)
        for name in files:
            if self._files.get(name) != (stamp := self._stamp(name)):
                object_store.upload(self.folder / name, f"{self.url}/{name}")
                self._files[name] = stamp
        for name in gone:
            object_store.remove(f"{self.url}/{name}/{manifest.NAME}")
        for name in gone:
            object_store.remove_tree(f"{self.url}/{name}")
            del self._folders[name]
        for name in self._files.keys() - files:
            object_store.remove(f"{self.url}/{name}")
            del self._files[name]
        if changed or gone:
            object_store.remove(f"{self.url}/{_UNFINISHED}")

    def clear_unfinished(self) -> None:
        """Removes the folders that a killed push left without a manifest."""
        with suppress(object_store.Missing):
            with storage.open_file(f"{self.url}/{_UNFINISHED}") as file:
                names = json.loads(file.read())
            for url in (object_store.checked(f"{self.url}/{name}") for name in names):
                is_ours = url.startswith(f"{self.url}/")
                if is_ours and not object_store.is_object(f"{url}/{manifest.NAME}"):
                    object_store.remove_tree(url)
            object_store.remove(f"{self.url}/{_UNFINISHED}")

    def _stamp(self, name: str) -> list[float]:
        path = str(self.folder / name)
        return storage.stamps([path])[path]

    def _contents(self) -> tuple[list[str], list[str]]:
        """The stored folders here, and the files outside them."""
        folders, files = [], []
        for parent, children, names in os.walk(self.folder):
            place = Path(parent).relative_to(self.folder)
            if manifest.NAME in names:
                folders.append(place.as_posix())
                children.clear()
                continue
            files += [(place / name).as_posix() for name in names]
            children[:] = [c for c in children if not c.startswith(".") and c not in self._private]
        return sorted(folders), sorted(files)

    def _upload_folder(self, name: str) -> None:
        folder, url = self.folder / name, f"{self.url}/{name}"
        origin.fetch(folder)
        paths = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
        paths.pop(origin.FILE, None)
        last = paths.pop(manifest.NAME)
        object_store.remove(f"{url}/{manifest.NAME}")
        stale = object_store.objects(url).keys() - paths.keys()
        stale = {path for path in stale if not origin.is_shard(path)}
        object_store.each(lambda path: object_store.remove(f"{url}/{path}"), stale)
        object_store.each(lambda path: object_store.upload(paths[path], f"{url}/{path}"), paths)
        object_store.upload(last, f"{url}/{manifest.NAME}")
        origin.note(folder, url)
        self._folders[name] = None

"""Unpack a tar or zip archive without letting it write outside its folder."""

import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path

from jaxopt_book.harness.data.source import DataError

SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
DAMAGED = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError)


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(folder)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise DataError(f"{archive} has an entry outside its own folder: {member.name}")
            if member.isdir():
                target.mkdir(parents=True, exist_ok=True)
            elif (member.isfile() or member.islnk() or member.issym()) and (
                content := tar.extractfile(member)
            ):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content.read())

"""Build zip and tar archives in memory."""

import io
import tarfile
import zipfile


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(name, kind=tarfile.REGTYPE, member=b""):
    """A tar archive of one member. If that is a link, it points outside the archive."""
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, "../outside", len(member)
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(info, io.BytesIO(member))
    return content.getvalue()

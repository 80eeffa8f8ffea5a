"""Whether another user could change a file, and so choose the code that we load."""

from __future__ import annotations

import os
import stat
from pathlib import Path


def others_can_write(status: os.stat_result) -> bool:
    """Whether anyone but this user and root may write the file or folder."""
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and not _is_own_group(status.st_gid)


def exposed_folder(folder: Path) -> Path | None:
    """The folder, or the one above it, through which another user could replace its files."""
    if others_can_write(folder.stat()):
        return folder
    for parent in folder.parents:
        status = parent.stat()
        # In a sticky folder such as /tmp, only its owner can rename what belongs to others.
        sticky = status.st_mode & stat.S_ISVTX and status.st_uid in (0, os.geteuid())
        if others_can_write(status) and not sticky:
            return parent
    return None


def _is_own_group(gid: int) -> bool:
    """Many systems give each user a group of one, and make new folders writable by it."""
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
    except KeyError:
        return False
    named_alike = gid == user.pw_gid and group.gr_name == user.pw_name
    return named_alike and set(group.gr_mem) <= {user.pw_name}

"""How the kernel confines a process that runs generated code. The worker loads this by its path.

Landlock limits what the process reads and writes, and a seccomp filter which system calls it makes.
Both bind native code and root, and neither can be undone.
"""

import contextlib
import errno
import os
import resource
import site
import socket
import sys
import sysconfig
import termios

# These compute, manage the process's own memory and threads, or use files under Landlock's rules.
# Any other is refused, such as those for sockets, processes and signals.
_ALLOWED_CALLS = """
    access alarm arch_prctl brk chdir clock_getres clock_getres_time64 clock_gettime
    clock_gettime64 clock_nanosleep close close_range copy_file_range creat dup dup2 dup3
    epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 exit exit_group faccessat
    faccessat2 fadvise64 fchdir fcntl fdatasync flock fstat fstatfs fsync ftruncate futex
    get_mempolicy getcpu getcwd getdents getdents64 getegid geteuid getgid getitimer getpid getppid
    getrandom getrlimit getrusage gettid gettimeofday getuid lseek lstat madvise mbind membarrier
    mkdir mkdirat mmap mprotect mremap msync munmap nanosleep newfstatat pause pipe pipe2
    poll ppoll pread64 preadv pselect6 pwrite64 pwritev read readlink readlinkat readv rename
    renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigprocmask rt_sigreturn
    sched_getaffinity sched_yield select sendfile set_robust_list setitimer sigaltstack stat statfs
    statx symlink symlinkat sysinfo time times umask uname unlink unlinkat write writev
"""
_CLONE_THREAD = 0x10000
_SYSTEM_FILES = (
    *("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/usr/local/lib", "/usr/share/zoneinfo"),
    *("/etc/ld.so.cache", "/etc/localtime", "/dev/urandom", "/sys/devices/system/cpu"),
)


def limit_resources(seconds: int, memory: int, output: int) -> None:
    limits = {"CPU": seconds, "AS": memory, "FSIZE": output, "CORE": 0}
    for name, most in limits.items():
        with contextlib.suppress(ValueError, OSError):  # It is lower already, or macOS lacks it.
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (most, most))


def confine(folder: str, packages: list[str]) -> None:
    """Let this process use `folder`, and read Python's and the system's libraries, and no more."""
    from py_landlock import AccessFs, Landlock

    python = [sysconfig.get_path("stdlib"), os.path.join(sys.base_prefix, "lib")]
    readable = [*python, *site.getsitepackages(), *packages, *_SYSTEM_FILES]
    rules = Landlock(
        strict=False
    )  # Newer kernels' rules for sockets and signals repeat the filter.
    for path in filter(os.path.exists, readable):
        listing = AccessFs.READ_DIR if os.path.isdir(path) else AccessFs(0)
        rules.add_path_rule(path, access=AccessFs.READ_FILE | listing)
    rules.add_path_rule(os.devnull, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE)
    devices = AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.EXECUTE
    rules.add_path_rule(folder, access=~devices)
    rules.apply()
    _filter_system_calls()


def _filter_system_calls() -> None:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))

    def add(action: int, names: str, *conditions: object) -> None:
        for name in names.split():
            if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:  # Some machines lack some.
                calls.add_rule(action, name, *conditions)

    def has_bits(argument: int, mask: int, value: int) -> object:
        return seccomp.Arg(argument, seccomp.MASKED_EQ, mask, value)

    add(seccomp.ALLOW, _ALLOWED_CALLS)
    # Threads are allowed. Only clone's flags can be read here, so the C library is sent back to it.
    add(seccomp.ALLOW, "clone", has_bits(0, _CLONE_THREAD, _CLONE_THREAD))
    add(seccomp.ERRNO(errno.ENOSYS), "clone3")
    # Before Linux 6.2, Landlock let a file that is opened only for reading be truncated.
    for mask, value in ((os.O_TRUNC, 0), (os.O_ACCMODE, os.O_WRONLY), (os.O_ACCMODE, os.O_RDWR)):
        add(seccomp.ALLOW, "open", has_bits(1, mask, value))
        add(seccomp.ALLOW, "openat", has_bits(2, mask, value))
    add(seccomp.ALLOW, "prlimit64", seccomp.Arg(2, seccomp.EQ, 0))  # It may read limits, not set.
    for request in (termios.TCGETS, termios.FIONBIO, termios.FIONCLEX, termios.FIOCLEX):
        add(seccomp.ALLOW, "ioctl", seccomp.Arg(1, seccomp.EQ, request))
    # asyncio wakes its loop through a pair of connected stream sockets, which reach nothing else.
    add(seccomp.ALLOW, "socketpair", has_bits(1, 0xF, socket.SOCK_STREAM))
    add(seccomp.ALLOW, "sendto recvfrom getsockname")
    # Landlock cannot limit these to the folder. They succeed and do nothing, so that copying works.
    add(seccomp.ERRNO(0), "chmod fchmod fchmodat")
    add(seccomp.ERRNO(0), "utimensat", seccomp.Arg(2, seccomp.NE, 0))  # `touch` must see a failure.
    add(seccomp.ERRNO(errno.ENOTSUP), "listxattr llistxattr flistxattr")
    calls.load()

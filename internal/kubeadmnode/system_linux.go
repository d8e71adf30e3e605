package kubeadmnode

import (
	"io/fs"
	"os"
	"syscall"
	"time"
)

// statusChanged returns a file's ctime, which no program can set back.
func statusChanged(info fs.FileInfo) time.Time {
	status, known := info.Sys().(*syscall.Stat_t)
	if !known {
		return info.ModTime()
	}
	return time.Unix(status.Ctim.Unix())
}

// copyOwner gives a file the user and the group of another.
func copyOwner(file *os.File, model fs.FileInfo) error {
	status, known := model.Sys().(*syscall.Stat_t)
	if !known {
		return nil
	}
	return file.Chown(int(status.Uid), int(status.Gid))
}

// tryLock locks an open directory until that is closed. It fails if another process has the lock.
func tryLock(dir *os.File) error {
	return syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
}

// inRoot has a program see a directory as its "/".
func inRoot(dir string) *syscall.SysProcAttr { return &syscall.SysProcAttr{Chroot: dir} }

// freeBytes returns how much may still be written to the file system of a directory.
func freeBytes(dir string) (uint64, error) {
	var system syscall.Statfs_t
	err := syscall.Statfs(dir, &system)
	return system.Bavail * uint64(system.Bsize), err
}

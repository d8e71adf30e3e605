package image

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"github.com/credkeeper/credkeeper/test/harness"
)

// container is the image of the real daemon, unpacked.
type container struct {
	root   string
	config v1.Config
}

// newContainer skips the test where the container could not be entered.
func newContainer(t *testing.T) *container {
	t.Helper()
	image, err := tarball.ImageFromPath(harness.Image(t), nil)
	require.NoError(t, err)
	config, err := image.ConfigFile()
	require.NoError(t, err)

	c := &container{root: t.TempDir(), config: config.Config}
	// A fork while the binary is open for writing would make it "busy" to run.
	syscall.ForkLock.RLock()
	unlock := sync.OnceFunc(syscall.ForkLock.RUnlock)
	defer unlock()
	c.unpack(t, image)
	unlock()

	output, err := c.command(t, []string{"--version"}, nil).CombinedOutput()
	refused := errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOSPC)
	if refused && os.Getenv("CI") != "true" {
		t.Skipf("chroot is not permitted (%v): run as root, or allow user namespaces", err)
	}
	require.NoError(t, err, "entering the image, which takes root or user namespaces: %s", output)
	return c
}

func (c *container) unpack(t *testing.T, image v1.Image) {
	t.Helper()
	flattened := mutate.Extract(image)
	defer flattened.Close()
	for archive := tar.NewReader(flattened); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		require.NoError(t, err)
		if header.Typeflag == tar.TypeReg {
			content, err := io.ReadAll(archive)
			require.NoError(t, err)
			c.put(t, entry{path: header.Name, mode: header.Mode, content: content})
		}
	}
}

type entry struct {
	path    string
	mode    int64
	content []byte
}

// put writes a file by rename, in directories that anyone may enter whatever the umask.
func (c *container) put(t *testing.T, file entry) {
	t.Helper()
	path := filepath.Join(c.root, file.path)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	for dir := filepath.Dir(path); dir != filepath.Dir(c.root); dir = filepath.Dir(dir) {
		require.NoError(t, os.Chmod(dir, 0o755))
	}
	require.NoError(t, os.WriteFile(path+".new", file.content, 0o600))
	require.NoError(t, os.Chmod(path+".new", fs.FileMode(file.mode)))
	require.NoError(t, os.Rename(path+".new", path))
}

// command runs the image's entrypoint as the image's user, with no environment but env.
func (c *container) command(t *testing.T, args, env []string) *exec.Cmd {
	t.Helper()
	var uid, gid int
	_, err := fmt.Sscanf(c.config.User, "%d:%d", &uid, &gid)
	require.NoError(t, err)
	attributes := &syscall.SysProcAttr{
		Chroot:     c.root,
		Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)},
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		// Anyone may chroot within a user namespace of their own.
		attributes.Cloneflags = syscall.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: os.Getegid(), Size: 1}}
		attributes.Credential.NoSetGroups = true
	}
	return &exec.Cmd{
		Path:        c.config.Entrypoint[0],
		Args:        slices.Concat(c.config.Entrypoint, args),
		Env:         append([]string{"HOME=/"}, env...),
		Dir:         c.config.WorkingDir,
		SysProcAttr: attributes,
	}
}

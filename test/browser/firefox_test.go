package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/testbroker"
)

// firefox is a browser of the test's own, driven through Marionette, which Firefox has built in.
type firefox struct {
	t       *testing.T
	conn    net.Conn
	answers *bufio.Reader
	calls   int
}

func newFirefox(t *testing.T) *firefox {
	needsBrowser(t)
	program, err := exec.LookPath("firefox-esr")
	if err != nil {
		program = "firefox"
	}
	profile, port := t.TempDir(), testbroker.FreePort()
	preferences := fmt.Sprintf(`user_pref("marionette.port", %d);
		user_pref("browser.sessionhistory.max_total_viewers", 5);
		user_pref("docshell.shistory.bfcache.allow_unload_listeners", true);
		user_pref("network.dns.disabled", true);
		user_pref("network.proxy.type", 0);
		user_pref("services.settings.server", "data:,#remote-settings-dummy/v1");`, port)
	require.NoError(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(preferences), 0o600))
	// With the second variable, Firefox refuses to connect to any other machine.
	process, err := testbroker.StartProcess(append(os.Environ(), "HOME="+profile, "MOZ_DISABLE_NONLOCAL_CONNECTIONS=1"), filepath.Join(profile, "log"),
		program, "--headless", "--marionette", "--no-remote", "--profile", profile)
	require.NoError(t, err, "is Firefox installed?")
	t.Cleanup(process.Kill)

	f := &firefox{t: t}
	testbroker.Eventually(t, "Firefox listens", func() bool {
		f.conn, err = net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil
	})
	t.Cleanup(func() { _ = f.conn.Close() })
	f.answers = bufio.NewReader(f.conn)
	f.receive()
	require.NoError(t, f.call("NewSession", map[string]any{}, nil))
	return f
}

func (f *firefox) receive() []byte {
	require.NoError(f.t, f.conn.SetReadDeadline(time.Now().Add(testbroker.Patience)))
	var length int
	_, err := fmt.Fscanf(f.answers, "%d:", &length)
	require.NoError(f.t, err)
	packet := make([]byte, length)
	_, err = io.ReadFull(f.answers, packet)
	require.NoError(f.t, err)
	return packet
}

func (f *firefox) call(command string, parameters map[string]any, value any) error {
	f.calls++
	packet, err := json.Marshal([]any{0, f.calls, "WebDriver:" + command, parameters})
	require.NoError(f.t, err)
	_, err = fmt.Fprintf(f.conn, "%d:%s", len(packet), packet)
	require.NoError(f.t, err)
	var failure *struct{ Message string }
	require.NoError(f.t, json.Unmarshal(f.receive(), &[]any{nil, nil, &failure, &struct{ Value any }{value}}))
	if failure != nil {
		return errors.New(failure.Message)
	}
	return nil
}

func (f *firefox) open(url string) {
	require.NoError(f.t, f.call("Navigate", map[string]any{"url": url}, nil))
}

func (f *firefox) evaluate(expression string) (value string) {
	// An error means that the page is being replaced.
	_ = f.call("ExecuteScript", map[string]any{"script": "return String(" + expression + ")"}, &value)
	return value
}

func (f *firefox) onElement(command, selector, text string) {
	var element map[string]string
	require.NoError(f.t, f.call("FindElement", map[string]any{"using": "css selector", "value": selector}, &element))
	for _, id := range element {
		require.NoError(f.t, f.call(command, map[string]any{"id": id, "text": text}, nil))
	}
}

func (f *firefox) hit(selector string)         { f.onElement("ElementClick", selector, "") }
func (f *firefox) enter(selector, text string) { f.onElement("ElementSendKeys", selector, text) }

//! An installation in a temporary folder, and its daemon.

use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::postgres::Database;
use super::{KEY, Reply, assert_has, eventually, read_reply};

pub const PASSPHRASE: &str = "correct horse battery";

pub struct Home(TempDir, Option<Database>);

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub struct Daemon {
    child: Child,
    socket: PathBuf,
    log: PathBuf,
}

impl Home {
    pub fn empty() -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o700)).unwrap();
        Self(dir, None)
    }

    /// A vault, and a manifest with no TCP port.
    pub fn new() -> Self {
        let mut home = Self::empty();
        home.run("init").ok();
        home.manifest("");
        home.1 = Database::if_wanted().inspect(|database| {
            let (create, password) = (format!("cluster create {}", database.url()), "PGPASSWORD");
            home.run_with(&create, password, &std::env::var(password).unwrap()).ok();
        });
        home
    }

    /// With the secret `KEY`, and the token of an agent `bot` that may call everything.
    pub fn ready(manifest: &str) -> (Self, String) {
        let home = Self::new();
        home.manifest(manifest);
        home.pipe("secret set KEY --domain 127.0.0.1,localhost,::1", KEY).ok();
        let token = home.token("agent add bot --allow *");
        (home, token)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn manifest(&self, text: impl AsRef<[u8]>) {
        self.write("enigmagent.toml", text);
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), content).unwrap();
        self.chmod(name, 0o600);
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn is_in_cluster(&self) -> bool {
        self.1.is_some()
    }

    /// All that a reader of the state's files, or of its database, sees.
    pub fn stored_state(&self) -> String {
        let files = || ["state.db", "state.db-wal"].map(|it| fs::read(self.path(it)).unwrap());
        let bytes = self.1.as_ref().map_or_else(|| files().concat(), Database::dump);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o777
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_enigmagent"));
        command
            .env_clear()
            .env("ENIGMAGENT_HOME", self.0.path())
            .env("ENIGMAGENT_PASS", PASSPHRASE);
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.pipe(arguments, "")
    }

    pub fn pipe(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.command(arguments), input.as_ref())
    }

    pub fn run_with(&self, arguments: &str, variable: &str, value: &str) -> Ran {
        Ran::of(self.command(arguments).env(variable, value), b"")
    }

    pub fn token(&self, arguments: &str) -> String {
        self.run(arguments).ok().trim_end().to_owned()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(arguments).ok()).unwrap()
    }

    pub fn reveal(&self, name: &str) -> String {
        self.run(&format!("secret reveal {name} --allow-raw-output")).ok()
    }

    pub fn secret_names(&self) -> Vec<String> {
        let listed = self.json("secret list --json");
        listed
            .as_array()
            .unwrap()
            .iter()
            .map(|secret| secret["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn serve(&self) -> Daemon {
        self.start(&mut self.command("serve --log trace"))
    }

    pub fn start(&self, serve: &mut Command) -> Daemon {
        let log = self.path("daemon.log");
        let child = serve.stdin(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut daemon = Daemon { child, socket: self.path("agent.sock"), log };
        eventually("the daemon serves", || {
            assert!(daemon.child.try_wait().unwrap().is_none(), "it ended: {}", daemon.log());
            daemon
                .log()
                .split_inclusive('\n')
                .any(|line| line.contains("serving") && line.ends_with('\n'))
        });
        daemon
    }

    /// Installs a preset as `connect --print` gives it, with its hosts replaced by `url`.
    pub fn preset(&self, arguments: &str, url: &str) {
        let redirected = |line: &str| match line.strip_prefix("url = \"https://") {
            Some(rest) => {
                let path = &rest[rest.find(['/', '"']).unwrap()..];
                format!("url = \"{url}{path}\nallow_networks = ['127.0.0.1/32']\n")
            }
            None => format!("{line}\n"),
        };
        let printed = self.run(&format!("connect {arguments} --print")).ok();
        let text: String = printed.lines().map(redirected).collect();
        let names = text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0));
        for name in std::collections::BTreeSet::from_iter(names) {
            self.pipe(
                &format!("secret set {name} --domain 127.0.0.1"),
                format!("the-value-of-{name}"),
            )
            .ok();
        }
        self.write(&format!("conf.d/{}.toml", arguments.split(' ').next().unwrap()), text);
    }

    pub fn audit_file(&self) -> PathBuf {
        self.path("audit/000000000000001.jsonl")
    }

    /// The audit records of one kind of event.
    pub fn records(&self, event: &str) -> Vec<Value> {
        let all = self.run("audit tail --json -n 1000000").ok();
        let records = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter(|record| record["event"] == event).collect()
    }
}

/// Whatever a test did, the key must be in no file.
impl Drop for Home {
    fn drop(&mut self) {
        let mut pending = vec![self.0.path().to_owned()];
        while let Some(path) = pending.pop().filter(|_| !std::thread::panicking()) {
            pending
                .extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
            let content =
                if path.is_file() { fs::read(&path).unwrap_or_default() } else { Vec::new() };
            assert!(!String::from_utf8_lossy(&content).contains(KEY), "the key is in {path:?}");
        }
    }
}

impl Ran {
    fn of(command: &mut Command, input: &[u8]) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!out.contains(KEY) && !err.contains(KEY), "the key is in {out}{err}");
        Self { code: output.status.code(), out, err }
    }

    /// Asserts success, and returns the result.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.out
    }

    /// Asserts a failure that says this, and returns all that it says.
    #[track_caller]
    pub fn fails(self, saying: &str) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        assert_has(&self.err, saying);
        self.err
    }
}

impl Daemon {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// The port that the system chose for `tcp = "127.0.0.1:0"`.
    pub fn tcp(&self) -> SocketAddr {
        let log = self.log();
        let line = log.lines().find(|line| line.contains("serving")).unwrap();
        line.rsplit("//").next().unwrap().parse().unwrap()
    }

    pub fn connect(&self) -> UnixStream {
        let stream = UnixStream::connect(&self.socket).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream
    }

    pub fn message(method: &str, path: &str, token: &str, body: &str) -> String {
        format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        )
    }

    #[track_caller]
    pub fn send(&self, message: &str) -> Reply {
        let mut stream = self.connect();
        stream.write_all(message.as_bytes()).unwrap();
        read_reply(stream)
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, token: &str, body: &str) -> Reply {
        self.send(&Self::message(method, path, token, body))
    }

    /// `headers` are whole lines.
    #[track_caller]
    pub fn request_with(
        &self,
        method: &str,
        path: &str,
        token: &str,
        headers: &str,
        body: &str,
    ) -> Reply {
        self.send(&Self::message(method, path, token, body).replacen(
            "\r\n",
            &format!("\r\n{headers}"),
            1,
        ))
    }

    #[track_caller]
    pub fn call(&self, token: &str, operation: &str, arguments: &str) -> Reply {
        self.request("POST", &format!("/operations/{operation}"), token, arguments)
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the daemon ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert!(self.wait().success(), "{}", self.log());
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Makes every write past this size of file fail, as on a full disk.
    #[cfg(target_os = "linux")]
    pub fn limit_file_size(&self, bytes: Option<u64>) {
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        prlimit(
            Pid::from_raw(self.pid()),
            Resource::Fsize,
            Rlimit { current: bytes, maximum: None },
        )
        .unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

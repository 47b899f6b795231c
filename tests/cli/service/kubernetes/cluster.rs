//! A namespace on the real API server, in which a test plays the scheduler and the kubelet.

use std::io::{BufRead as _, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;
use landfall_testing::eventually;
use reqwest::{Certificate, Client, Method};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

pub struct Cluster {
    /// Also the name of the test's node.
    namespace: String,
    client: Client,
    /// Holds the kubeconfig, and the logs of pods.
    pub sandbox: Sandbox,
    log_server: Child,
}

fn variable(name: &str) -> String {
    std::env::var(format!("LANDFALL_TEST_KUBERNETES_{name}")).expect("run tests/services.sh")
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Cluster {
    pub async fn open() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let namespace = format!("test-{}-{count}", std::process::id());
        let (sandbox, certificate) = (Sandbox::with(&[]), variable("CERTIFICATE"));
        let mut log_server = Command::new("python3")
            .args(["-c", include_str!("../../tasks/programs/kubelet_logs.py")])
            .arg(sandbox.path(""))
            .arg(&certificate)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(log_server.stdout.take().unwrap()).lines().next();
        let trusted = Certificate::from_pem(&std::fs::read(&certificate).unwrap()).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
        let server = json!({"server": variable("URL"), "certificate-authority": certificate});
        let context = json!({"cluster": "tests", "user": "tasks", "namespace": namespace});
        let kubeconfig = json!({
            "contexts": [{"name": "tests", "context": context}],
            "clusters": [{"name": "tests", "cluster": server}],
            "users": [{"name": "tasks", "user": {"token": variable("TOKEN") + "-tasks"}}],
        });
        sandbox.write("kubeconfig", kubeconfig.to_string());
        let cluster = Self { namespace, client, sandbox, log_server };
        cluster.set_up(port.unwrap().unwrap().parse().unwrap()).await;
        cluster
    }

    /// Creates the namespace and the node, and grants tasks the rights that the manual lists.
    async fn set_up(&self, log_port: u16) {
        let metadata = json!({"name": self.namespace});
        self.send(Method::POST, "/api/v1/namespaces", json!({"metadata": metadata})).await;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
        });
        let node = json!({"metadata": metadata, "status": status});
        self.send(Method::POST, "/api/v1/nodes", node).await;
        let rules = [
            ("batch", "jobs", &["create", "get", "list", "delete"][..]),
            ("", "pods", &["list"]),
            ("", "pods/log", &["get"]),
            ("", "events", &["list"]),
            ("", "secrets", &["create", "delete"]),
        ];
        let rules = rules.map(|(group, resource, verbs)| {
            json!({"apiGroups": [group], "resources": [resource], "verbs": verbs})
        });
        self.create("roles", json!({"metadata": metadata, "rules": rules})).await;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": self.namespace},
            "subjects": [{"kind": "User", "name": "tasks"}],
        });
        self.create("rolebindings", binding).await;
        eventually("the default account", async || self.list("serviceaccounts").await.pop()).await;
        eventually("the rights", async || {
            let request = self.client.get(variable("URL") + &self.path("jobs"));
            let reply = request.bearer_auth(variable("TOKEN") + "-tasks").send().await.unwrap();
            reply.error_for_status().ok()
        })
        .await;
    }

    /// Returns a `landfall.yaml` with the connection `cluster`.
    pub fn settings(&self) -> String {
        let kubeconfig = self.sandbox.path("kubeconfig");
        format!(
            "connections: {{cluster: {{url: 'kubernetes:{}?context=tests'}}}}",
            kubeconfig.display()
        )
    }

    fn path(&self, resource: &str) -> String {
        let group = match resource.split('/').next().unwrap() {
            "jobs" => "apis/batch",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{resource}", self.namespace)
    }

    async fn send(&self, method: Method, path: &str, body: Value) -> Value {
        let kind = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = self.client.request(method, variable("URL") + path);
        let request = request.header("content-type", format!("application/{kind}"));
        let request = if body.is_null() { request } else { request.body(body.to_string()) };
        let reply = request.bearer_auth(variable("TOKEN")).send().await.unwrap();
        let (status, body) = (reply.status(), reply.json().await.unwrap());
        assert!(status.is_success(), "{path}: {body}");
        body
    }

    pub async fn create(&self, resource: &str, object: Value) {
        self.send(Method::POST, &self.path(resource), object).await;
    }

    pub async fn list(&self, resource: &str) -> Vec<Value> {
        let list = self.send(Method::GET, &self.path(resource), Value::Null).await;
        list["items"].as_array().unwrap().clone()
    }

    /// Waits for the pod that an attempt of a task created.
    pub async fn pod(&self, task: &str, attempt: u32) -> Value {
        let is_wanted = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            labels["landfall/task"] == task
                && labels["landfall/attempt"] == attempt.to_string().as_str()
        };
        eventually("a pod", async || self.list("pods").await.into_iter().find(is_wanted)).await
    }

    pub async fn set_status(&self, pod: &Value, status: Value) {
        let path = self.path(&format!("pods/{}/status", name(pod)));
        self.send(Method::PATCH, &path, json!({"status": status})).await;
    }

    pub async fn set_state(&self, pod: &Value, phase: &str, state: Value) {
        let container = json!({"name": "task", "image": "score:1", "state": state});
        self.set_status(pod, json!({"phase": phase, "containerStatuses": [container]})).await;
    }

    /// Puts a pod on the node and starts its container. Returns the time of that.
    pub async fn start(&self, pod: &Value) -> Timestamp {
        let binding = json!({"metadata": {"name": name(pod)}, "target": {"name": self.namespace}});
        self.create(&format!("pods/{}/binding", name(pod)), binding).await;
        let now = Timestamp::now();
        self.set_state(pod, "Running", json!({"running": {"startedAt": now}})).await;
        now
    }

    /// Ends a container. `terminated` has its exit code, and perhaps a reason or a message.
    pub async fn end(&self, pod: &Value, started: Timestamp, mut terminated: Value) {
        let phase = if terminated["exitCode"] == 0 { "Succeeded" } else { "Failed" };
        (terminated["startedAt"], terminated["finishedAt"]) =
            (json!(started), json!(Timestamp::now()));
        let mut state = json!({"running": null});
        state["terminated"] = terminated;
        self.set_state(pod, phase, state).await;
    }

    pub async fn run(&self, pod: &Value, terminated: Value) {
        self.end(pod, self.start(pod).await, terminated).await;
    }

    /// Waits until a running pod is told to stop, and confirms that it has.
    pub async fn stop_when_asked(&self, pod: &Value) {
        let path = self.path(&format!("pods/{}", name(pod)));
        eventually("the pod's deletion", async || {
            let current = self.send(Method::GET, &path, Value::Null).await;
            current["metadata"]["deletionTimestamp"].is_string().then_some(())
        })
        .await;
        self.send(Method::DELETE, &path, json!({"gracePeriodSeconds": 0})).await;
    }

    pub async fn delete_jobs(&self) {
        let options = json!({"propagationPolicy": "Foreground"});
        self.send(Method::DELETE, &self.path("jobs"), options).await;
        self.wait_until_none("jobs").await;
    }

    pub async fn wait_until_none(&self, resource: &str) {
        eventually(resource, async || self.list(resource).await.is_empty().then_some(())).await;
    }

    /// Replaces a pod's log with lines that were each written at a second of one minute.
    pub fn write_log(&self, pod: &Value, lines: &[(u32, &str)]) {
        let lines =
            lines.iter().map(|(second, text)| format!("2026-03-01T00:00:{second:02}.5Z {text}"));
        self.sandbox.write("next", lines.collect::<String>());
        let log = self.sandbox.path(format!("{}.log", name(pod)));
        std::fs::rename(self.sandbox.path("next"), log).unwrap();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.log_server.kill();
        let _ = self.log_server.wait();
    }
}

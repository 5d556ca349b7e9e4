"""kubectl in the sandbox, against a real API server. The key is an administrator's, so whatever is
refused here is refused by the preset."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from tests.interop import mock, offline
from tests.interop.harness import free_port, run, server, wait_until
from tests.interop.venvs import TOOLS

BIN = TOOLS / "kubernetes/bin"
ADDRESS = "10.77.0.1"
PASSWORD = "the-shop's-password"
CONTAINER = {"name": "web", "image": "web:1"}
DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "api"},
    "spec": {
        "selector": {"matchLabels": {"app": "api"}},
        "template": {"metadata": {"labels": {"app": "api"}}, "spec": {"containers": [CONTAINER]}},
    },
}


@pytest.fixture(scope="module")
def cluster(program, certificates, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "tokens.csv").write_text(f"{mock.KEY},admin,1,system:masters\n")
    with offline.private_network():
        run(["ip", "address", "add", ADDRESS, "dev", "lo"])
        port = free_port()
        url, ca = f"https://{ADDRESS}:{port}", folder / "apiserver.crt"
        options = {
            "etcd-servers": "http://127.0.0.1:2379",
            "advertise-address": ADDRESS,
            "secure-port": port,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": url,
            "service-account-key-file": certificates.cert,
            "service-account-signing-key-file": certificates.key,
            "service-cluster-ip-range": "10.78.0.0/24",
        }
        command = [BIN / "kube-apiserver", *(f"--{key}={value}" for key, value in options.items())]
        admin = [BIN / "kubectl", "-s", url, "--token", mock.KEY, "--certificate-authority", ca]
        env = {"HOME": str(folder)}

        def kubectl(arguments):
            return run([*admin, "-n", "shop", *arguments.split()], env=env)

        def is_ready():
            asked = subprocess.run([*admin, "get", "--raw=/readyz"], env=env, capture_output=True)
            return asked.returncode == 0

        with (
            server([BIN / "etcd"], 2379, folder / "etcd.log", cwd=folder, env=env),
            server(command, port, folder / "apiserver.log", env=env) as process,
        ):
            wait_until(is_ready, "the API server is ready")
            kubectl("create namespace shop")
            kubectl("create serviceaccount default")
            kubectl("run web --image web:1")
            kubectl("create deployment web --image web:1")
            kubectl(f"create secret generic db --from-literal password={PASSWORD}")
            yield SimpleNamespace(url=url, ca=ca, kubectl=kubectl)
            process.kill()


@pytest.fixture
def user(cluster, installation, certificates, tmp_path):
    with offline.User(installation, certificates, tmp_path).serving() as user:
        user.path.append(BIN)
        network = f"--allow-network {ADDRESS} --ca-file {cluster.ca}"
        user.connect(f"kubernetes --url {cluster.url} --namespace shop {network}")
        user.grant("kubernetes_*")
        yield user


def test_kubectl_reads_its_namespace(user):
    assert user.sh("kubectl get pods,deployments -o name") == "pod/web\ndeployment.apps/web"
    assert "deployment.apps/web" in user.sh("kubectl get all")
    assert "web:1" in user.sh("kubectl describe deployment web; kubectl describe pod web")
    assert "Server Version: v1.34" in user.sh("kubectl version")
    assert "Number of desired pods" in user.sh("kubectl explain deployment.spec.replicas")
    assert "NotFound" in user.sh("kubectl get pod absent", works=False)
    user.sh("kubectl logs web --tail 5 --timestamps; kubectl events")
    assert user.records("refused") == []
    assert mock.KEY not in user.sh("kubectl config view --raw")


def test_a_service_account_with_the_role_view_is_enough_for_reading(user, cluster):
    cluster.kubectl("create serviceaccount agent")
    # No controller runs here to gather this role's rules into `view`.
    role = "system:aggregate-to-view"
    cluster.kubectl(f"create rolebinding agent --clusterrole {role} --serviceaccount shop:agent")
    key = cluster.kubectl("create token agent --duration 720h")
    user.installation.cli("secret set KUBERNETES_TOKEN", key)
    assert "deployment.apps/web" in user.sh("kubectl get all")
    assert "system:serviceaccount:shop:agent" in user.decide("! kubectl delete pod web")[1]


def test_kubectl_watches(user, cluster):
    with user.start("kubectl", "get", "configmaps", "--watch", "-o", "name") as watcher:
        try:
            for name in ("first", "second"):
                cluster.kubectl(f"create configmap {name}")
                assert watcher.stdout.readline() == f"configmap/{name}\n"
        finally:
            watcher.terminate()


POD = "/api/v1/namespaces/shop/pods/web"
REFUSED = [
    "get secrets",
    "get secret db -o json",
    "get --raw /api/v1/watch/namespaces/shop/secrets",
    "get --raw /api/v1/namespaces/shop/pods/..%2Fsecrets",
    "get pods --namespace default",
    "get pods --all-namespaces",
    "get nodes",
    "get pods --as system:admin",
    "exec web -- true",
    "attach web",
    "debug web --image web:1",
    f"get --raw {POD}/portforward",
    f"get --raw {POD}/proxy/",
    f"get --raw {POD}%2Fproxy",
    "create token default",
    "create deployment in-protobuf --image web:1",
    "create rolebinding mine --clusterrole admin --user me",
    "create secret generic other",
    "delete secret db",
    "delete namespace shop",
]


def test_secrets_and_ways_into_pods_are_refused_and_kubectl_says_why(user, cluster):
    for arguments in REFUSED:
        output = user.sh(f"kubectl {arguments}", works=False)
        assert "enigmagent: " in output, arguments
    assert cluster.kubectl("get secrets -o name") == "secret/db\n"


def test_each_change_waits_for_a_person_who_can_read_it(user, cluster):
    def field(path):
        return cluster.kubectl(
            f"get deployment api --ignore-not-found -o jsonpath={{.spec.{path}}}"
        )

    (user.project / "api.json").write_text(json.dumps(DEPLOYMENT))
    assert '"image":"web:1"' in user.decide("kubectl apply -f api.json")[0]
    user.decide("kubectl scale deployment api --replicas 3")
    user.decide("kubectl set image deployment/api web=web:2")
    assert (field("replicas"), field("template.spec.containers[0].image")) == ("3", "web:2")

    spec = {"containers": [CONTAINER], "volumes": [{"name": "db", "secret": {"secretName": "db"}}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "leak"}, "spec": spec}
    (user.project / "pod.json").write_text(json.dumps(pod))
    shown, _ = user.decide("kubectl create -f pod.json", "deny")
    assert '"secretName":"db"' in shown
    assert cluster.kubectl("get pods -o name") == "pod/web\n"

    user.decide("kubectl delete deployment api")
    assert field("replicas") == ""
    user.decide("kubectl apply --server-side -f api.json")
    assert field("replicas") == "1"

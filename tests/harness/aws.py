"""moto's server on loopback, behind a front that logs what it is asked and can fail."""

import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import boto3
import urllib3
from moto.server import ThreadedMotoServer

from nodemend.providers import NodeInfo

REGION = "us-west-2"
KEY_ID, SECRET_KEY, TOKEN = "dummy-key-id", "dummy-secret-key", "dummy-session-token"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_SESSION_TOKEN": TOKEN,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_MAX_ATTEMPTS": "5",  # which the provider must not heed
    "NO_PROXY": "127.0.0.1",
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
}
EFFECTS = {
    "RebootInstances": "restart",
    "StopInstances": "power_off",
    "StartInstances": "power_on",
    "TerminateInstances": "terminate",
    "TerminateInstanceInAutoScalingGroup": "terminate",
}
_IMAGE = {"ImageId": "ami-12345678", "InstanceType": "p5.48xlarge"}


class Moto:
    def __init__(self):
        self._server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        self._server.start()
        self.url = f"http://127.0.0.1:{self._server.get_host_and_port()[1]}"
        session = boto3.Session(region_name=REGION)
        self.ec2, self.scaling = (session.client(name, endpoint_url=self.url) for name in ("ec2", "autoscaling"))
        self.names = {}  # of Nodes, by instance

    def close(self):
        self._server.stop()

    def launch(self, **options):
        return self.node(self.ec2.run_instances(MinCount=1, MaxCount=1, **_IMAGE, **options)["Instances"][0])

    def launch_in_group(self, group):
        self.ec2.create_launch_template(LaunchTemplateName=group, LaunchTemplateData=_IMAGE)
        self.scaling.create_auto_scaling_group(
            AutoScalingGroupName=group,
            LaunchTemplate={"LaunchTemplateName": group},
            MinSize=0,
            MaxSize=1,
            DesiredCapacity=1,
            AvailabilityZones=[f"{REGION}a"],
        )
        return self.node(self.describe(self.group(group)["Instances"][0]["InstanceId"]))

    def node(self, instance):
        name = self.names[instance["InstanceId"]] = instance["PrivateDnsName"]
        return NodeInfo(name=name, provider_id=f"aws:///{REGION}a/{instance['InstanceId']}")

    def group(self, name):
        return self.scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"][0]

    def describe(self, instance_id):
        return self.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]


class Front(ThreadingHTTPServer):
    """`answer` is a status and a body in place of moto's. `rewrite` changes moto's, and `after` sees each effect."""

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto, self.url = moto, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.effects = [], []
        self.answer, self.loses_replies, self.hangs = None, False, False
        self.rewrite, self.after = lambda body: body, lambda effect: None
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def refuse(self, status, code, message="no"):
        error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        self.answer = status, f"<Response><Errors>{error}</Errors></Response>".encode()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        front, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        asked = dict(parse_qsl(body.decode())) | {"Authorization": self.headers["Authorization"]}
        front.requests.append(asked)
        if front.hangs:
            front.closed.wait()
            return
        status, data = front.answer or self._forward(asked, body)
        if front.loses_replies and asked["Action"] in EFFECTS:
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        with suppress(ConnectionError):  # the engine was stopped
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def _forward(self, asked, body):
        front = self.server
        reply = urllib3.request("POST", front.moto.url, body=body, headers=dict(self.headers), retries=False)
        if effect := EFFECTS.get(asked["Action"]):
            front.effects.append((front.moto.names[asked.get("InstanceId") or asked["InstanceId.1"]], effect))
            front.after(effect)
        return reply.status, front.rewrite(reply.data)

    def log_message(self, *_):
        pass

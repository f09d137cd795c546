"""Uses the Python client that .ci/clients generates. Usage: client.py URL TOKEN."""

import base64
import io
import sys

from generated import AuthenticatedClient, models
from generated.api.default import (
    get_topic,
    get_topic_event_body,
    get_topic_events,
    post_topic_subscription_ack,
    post_topic_subscription_receive,
    post_topic_subscriptions,
    post_topics,
    send_event,
)
from generated.types import File

client = AuthenticatedClient(base_url=sys.argv[1], token=sys.argv[2])

topic = post_topics.sync(client=client, body=models.Topic(name="python", retention="30d"))
assert isinstance(topic, models.Topic) and topic.retention == "30d", topic
jobs = post_topic_subscriptions.sync(
    "python", client=client, body=models.Subscription(name="jobs", kind=models.SubscriptionKind.PULL)
)
assert isinstance(jobs, models.Subscription) and jobs.backlog == 0, jobs

for is_repeat in (False, True):
    receipt = send_event.sync("python", client=client, body=File(io.BytesIO(b"\xff coffee")), idempotency_key="1")
    assert isinstance(receipt, models.Receipt) and (receipt.offset, bool(receipt.duplicate)) == (0, is_repeat), receipt

page = get_topic_events.sync("python", client=client, consistency=models.Consistency.STRONG)
assert isinstance(page, models.GetTopicEventsResponse200) and page.next_ == 1, page
assert [base64.b64decode(event.body_base64) for event in page.events] == [b"\xff coffee"]
body = get_topic_event_body.sync("python", "0", client=client)
assert isinstance(body, File) and body.payload.read() == b"\xff coffee", body

received = post_topic_subscription_receive.sync("python", "jobs", client=client, body=models.Receive(wait="60s"))
assert isinstance(received, models.Received), received
leases = models.Acknowledgement([event.lease for event in received.events])
settled = post_topic_subscription_ack.sync("python", "jobs", client=client, body=leases)
assert len(leases.leases) == 1 and isinstance(settled, models.Settled) and settled.stale == [], settled

problem = get_topic.sync("missing", client=client)
assert isinstance(problem, models.Problem) and problem.status == 404, problem

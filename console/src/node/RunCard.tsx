import { answer, api } from "../api/client";
import { about } from "../api/installation";
import { useQuery } from "../api/query";
import type { Run, Stage } from "../api/types";
import { capital, duration, words } from "../format";
import { rollHref, runHref } from "../router";
import { Badge, lookOf } from "../ui/Badge";
import { Icon } from "../ui/Icon";
import { Card, Facts } from "../ui/layout";
import { Failure } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";
import { Table } from "../ui/Table";
import { Elapsed, secondsBetween, Time } from "../ui/Time";

const STAGE_LOOKS = { done: "ok", current: "running", stopped: "failed", ahead: "ahead" };

export function RunCard({ run, title }: { run: Run; title: string }) {
  return (
    <Card title={`${title}: ${run.action}`} aside={<Badge state={run.state} />}>
      <Facts
        rows={[
          ["Reason", run.reason],
          ["Asked by", run.requested_by],
          ["Asked at", <Time key="at" at={run.created} />],
          ["Took", run.ended && duration(secondsBetween(run.created, run.ended))],
          ["Batch", run.batch && <a href={rollHref(run.batch)}>{run.batch}</a>],
          [
            "Id",
            <a key="id" href={runHref(run.id)}>
              {run.id}
            </a>,
          ],
        ]}
      />
      <Stages run={run} />
      {run.steps.length > 0 && <Steps steps={run.steps} />}
      {run.jobs.length > 0 && <Jobs jobs={run.jobs} />}
      <Timeline run={run} />
    </Card>
  );
}

function Stages({ run }: { run: Run }) {
  const params = { path: { id: run.id } };
  const key = [run.id, run.state, run.stage, run.timeline.length].join();
  const query = useQuery(key, (signal) => answer(api.GET("/api/v1/runs/{id}/stages", { params, signal })), {
    keepsData: true,
    on: (change) => change.nodes.has(run.node),
  });
  if (query.error) {
    return <Failure what="its stages" error={query.error} />;
  }
  return (
    <ol class="stages" aria-label="Stages">
      {query.data?.items.map((stage) => (
        <li key={stage.name} class={`look-${STAGE_LOOKS[stage.state]}`}>
          <strong>
            <Icon name="look" /> {capital(words(stage.name))}
          </strong>
          <small>
            {stage.state === "current" ? "running" : stage.state}{" "}
            {stage.state !== "ahead" && <Spent run={run} stage={stage} />}
          </small>
          <Tasks stage={stage} />
        </li>
      ))}
    </ol>
  );
}

function Spent({ run, stage }: { run: Run; stage: Stage }) {
  const entries = run.timeline.map((entry, index) => ({ ...entry, until: run.timeline[index + 1]?.at }));
  const own = entries.filter((entry) => entry.stage === stage.name && entry.state === "running");
  if (stage.state === "current" && own[0]) {
    const since = entries[entries.findLastIndex((entry) => entry.stage !== stage.name) + 1] ?? own[0];
    return (
      <>
        for <Elapsed at={since.at} />
      </>
    );
  }
  const seconds = own.reduce((sum, entry) => sum + secondsBetween(entry.at, entry.until ?? entry.at), 0);
  return <>{seconds < 0.5 ? "at once" : `after ${duration(seconds)}`}</>;
}

function Tasks({ stage }: { stage: Stage }) {
  const flower = about.value?.flower;
  return (
    <small>
      {flower &&
        stage.tasks.map((task, index) => (
          <a
            key={task}
            href={`${flower}/task/${encodeURIComponent(task)}`}
            target="_blank"
            rel="noreferrer"
            aria-label={`Flower task ${task}`}
          >
            Flower{stage.tasks.length > 1 && ` ${index + 1}`}
            <Icon name="external" />
          </a>
        ))}
    </small>
  );
}

function Steps({ steps }: { steps: Run["steps"] }) {
  return (
    <>
      <h3>Steps</h3>
      <Table
        name="steps"
        rows={steps}
        columns={[
          ["Step", (step) => `${steps.indexOf(step) + 1}. ${step.method} by ${step.provider}`],
          ["Result", (step) => <Badge state={step.result} />],
          ["Timeout", (step) => duration(step.timeout)],
          ["Detail", (step) => step.detail, "text"],
        ]}
      />
    </>
  );
}

function Jobs({ jobs }: { jobs: Run["jobs"] }) {
  return (
    <>
      <h3>Jobs</h3>
      <ul class="jobs">
        {jobs.map((job) => (
          <li key={`${job.stage} ${job.step} ${job.name}`}>
            <p>
              <Badge state={job.result} /> <strong>{job.name}</strong>{" "}
              <span class="muted">
                {job.stage === "before_jobs"
                  ? "before the first step"
                  : job.step
                    ? `after step ${job.step}`
                    : "as a test"}
                {typeof job.exit_code === "number" && `, exit code ${job.exit_code}`}
              </span>
            </p>
            {job.detail && <p>{job.detail}</p>}
            {job.output && <pre>{job.output}</pre>}
            {job.logs && (
              <small>
                All of its output: <code>{job.logs}</code>
              </small>
            )}
          </li>
        ))}
      </ul>
    </>
  );
}

function Timeline({ run }: { run: Run }) {
  return (
    <>
      <h3>Timeline</h3>
      <ol class="timeline">
        {run.timeline.map((entry) => (
          <li key={entry.at + entry.code} class={`look-${lookOf(entry.state)}`}>
            <Time at={entry.at} as="exact" />
            <div>
              <small>
                {entry.state}
                {entry.stage && ` · ${words(entry.stage)}`} · {entry.code}
              </small>
              <p>
                <Sentence text={entry.summary ?? entry.message} />
              </p>
              {entry.details?.map((detail) => (
                <p key={detail} class="muted">
                  {detail}
                </p>
              ))}
            </div>
          </li>
        ))}
      </ol>
    </>
  );
}

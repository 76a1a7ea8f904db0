import type { Preview } from "../api/types";
import { count, some } from "../format";
import { Badge } from "../ui/Badge";
import { Facts } from "../ui/layout";
import { Notice } from "../ui/Notice";
import { Sentence } from "../ui/Sentence";

/** What would be gone for good, or for a while. */
export function lossesOf(preview: Preview): string[] {
  const going = (preview.pods ?? []).filter((pod) => pod.fate !== "stay");
  return [
    ...(preview.fences ? ["Its kubelet is unreachable, so its machine is powered off and its pods are deleted"] : []),
    ...(preview.goes_down ?? []).map((owner) => `${owner} has no other pod, so it goes down meanwhile`),
    ...going.filter((pod) => !pod.recreated).map((pod) => `Nothing will start ${pod.name} again`),
    ...going
      .filter((pod) => pod.empty_dirs.length)
      .map((pod) => `${pod.name} loses the data in ${some(pod.empty_dirs)}`),
  ];
}

export function Warnings({ texts }: { texts: string[] }) {
  const shown = 6;
  return (
    texts.length > 0 && (
      <Notice tone="warning">
        {texts.slice(0, shown).map((text) => (
          <p key={text}>
            <Sentence text={text} />.
          </p>
        ))}
        {texts.length > shown && <p>And {count(texts.length - shown, "more warning")}.</p>}
      </Notice>
    )
  );
}

export function machineSteps(preview: Preview): string {
  const steps = (preview.steps ?? []).map((step) => `${step.method} by ${step.provider}`).join(", then ");
  const labels = Object.keys(preview.labels ?? {}).join(", ");
  return steps || (labels && `your platform, told by the label ${labels}`) || (preview.provider ?? "");
}

export function Consequences({ preview }: { preview: Preview }) {
  const pods = (fate: string) => (preview.pods ?? []).filter((pod) => pod.fate === fate);
  const explained = (fate: string) =>
    some(
      pods(fate).map((pod) => `${pod.name} (${pod.why})`),
      3,
    );
  const jobs = [...(preview.before_jobs ?? []), ...(preview.verify_jobs ?? [])];
  return (
    <>
      <div class="preview">
        <Facts
          rows={[
            [
              "It would be",
              <>
                <Badge state={preview.verdict} /> {preview.verdict !== "admitted" && <Sentence text={preview.why} />}
              </>,
            ],
            ["Evicts", some(pods("evict").map((pod) => pod.name)) || (preview.action !== "cordon" && "no pod at once")],
            ["Is blocked by", explained("block")],
            ["Waits for", explained("wait")],
            ["Interrupts", some(preview.gangs ?? [])],
            ["Detaches", some(preview.volumes ?? [])],
            ["Machine", machineSteps(preview)],
            ["Jobs", some(jobs)],
          ]}
        />
      </div>
      <Warnings texts={[...(preview.problem ? [preview.problem] : []), ...lossesOf(preview)]} />
    </>
  );
}

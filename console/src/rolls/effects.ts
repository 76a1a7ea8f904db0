/** What a roll does to each of its nodes. */
export const EFFECTS: Record<string, string> = {
  cordon: "Each node is cordoned, and stays so until someone releases it.",
  drain: "Each node is drained, and stays cordoned until someone releases it.",
  reboot: "Each node is drained, rebooted, verified and returned to service.",
  terminate: "Each node is drained, and its machine terminated. This cannot be undone.",
};

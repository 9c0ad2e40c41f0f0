// Memory from slotfs, in every conversation. `slotfs setup --remove` takes this file out.
import { execFile } from "node:child_process"

const { command, folders } = SETTINGS

export const Slotfs = async ({ client, directory }) => {
  const contexts = new Map()
  const parents = new Map()
  const conversationOf = (id) => (parents.has(id) ? conversationOf(parents.get(id)) : id)

  // It never rejects: an exception here would fail the user's turn.
  const hook = (moment, id, fields) =>
    new Promise((done) => {
      const child = execFile("sh", ["-c", command, moment], { timeout: 5000 }, (_, output) => done(output))
      child.stdin.on("error", () => {}).end(JSON.stringify({ session_id: id, cwd: directory, ...fields }))
    })
      .then((output) => {
        const { context, passages, notice } = JSON.parse(output)
        if (context) contexts.set(id, context)
        if (notice) client.tui.showToast({ body: { message: notice, variant: "info" } }).catch(() => {})
        return passages
      })
      .catch(() => {})

  return {
    config: async (config) => {
      const rules = (config.permission ??= {}).external_directory ?? {}
      const ours = Object.fromEntries(folders.map((folder) => [`${folder}/*`, "allow"]))
      if (folders.length) config.permission.external_directory = { ...(typeof rules == "string" ? { "*": rules } : rules), ...ours }
    },
    event: async ({ event: { type, properties } }) => {
      if (type == "session.created" && properties.info.parentID) parents.set(properties.info.id, properties.info.parentID)
      const moment = { "session.idle": "turn", "session.compacted": "compact" }[type]
      if (moment && contexts.has(properties.sessionID)) await hook(moment, properties.sessionID)
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      if (parents.has(sessionID)) return
      const prompt = parts.filter((part) => part.type == "text" && !part.synthetic).map((part) => part.text).join("\n")
      const source = contexts.has(sessionID) ? undefined : "reload"
      contexts.set(sessionID, contexts.get(sessionID))
      const text = await hook("prompt", sessionID, { prompt, source })
      const id = `prt_${message.id.slice(4)}`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (contexts.get(sessionID)) system.push(contexts.get(sessionID))
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.SLOTFS_CONVERSATION = conversationOf(sessionID)
    },
    // One server may hold several projects, so a call that reaches memory says whose it is.
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      const id = conversationOf(sessionID)
      if (tool.startsWith("slotfs_")) args.slotfs_conversation = id
      else if (tool != "bash" && folders.some((folder) => JSON.stringify(args).includes(folder))) await hook("tool", id)
    },
  }
}

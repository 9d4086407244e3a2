// Where a message is written. Its text and files are kept in the browser until the server has them.

import { el, fill } from "../../../shared/dom.js";
import { icon } from "../../../shared/icons.js";
import { Refusal } from "../../api.js";
import { attempt, iconButton, problemBox } from "../../components.js";
import { fileName, thumbnail } from "../../conversation/attachments.js";
import { newKey } from "../../once.js";
import { storageKey } from "../../operator.js";

/** @import { Upload } from "../../conversation/attachments.js" */
/** @typedef {{text: string, files: Upload[]}} Message */
/** @typedef {{log: string, order: string | null}} Receipt It has an order if the message waits its turn. */
/**
 * @typedef {object} Options
 * @property {string} place What its draft is kept under.
 * @property {string} agent
 * @property {(message: Message, key: string) => Promise<Receipt>} send
 * @property {(message: Message, receipt: Receipt) => void} onSent It is called once the message has left the draft.
 * @property {() => Promise<number>} maxBytes Gives the limit on a request's body.
 */

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const BYTES_PER_CHARACTER = 3 / 4; // of base64

export class Composer {
  problem = problemBox();
  /** For a button that stops the run. */
  extras = el("span", { class: "extras" });
  #fileList = el("div", { class: "attachments" });
  #sendButton = el("button", { class: "primary" }, icon("send"), "Send");
  #text;
  /** @type {Upload[]} */
  #files;
  /** It stays the same while the draft does, so a message whose fate is unknown can be sent again. */
  #key;
  #place;
  #options;

  /** @param {Options} options */
  constructor(options) {
    this.#options = options;
    this.#place = options.place;
    const draft = JSON.parse(localStorage.getItem(this.#keyFor("draft")) ?? "{}");
    this.#key = draft.key ?? newKey();
    this.#files = JSON.parse(localStorage.getItem(this.#keyFor("files")) ?? "[]");
    this.#text = el("textarea", {
      rows: 1,
      dir: "auto",
      placeholder: `Message ${options.agent}`,
      "aria-label": "Your message",
      oninput: () => this.#keepText(),
      onkeydown: submitOnEnter,
      onpaste: (paste) => this.#takeFilesOf(paste, paste.clipboardData),
    });
    this.#text.value = draft.text ?? "";
    this.#drawFiles();
    this.node = this.#form();
  }

  #form() {
    const picker = el("input", { type: "file", multiple: true, hidden: true });
    picker.onchange = async () => {
      await this.#attach([...(picker.files ?? [])]);
      picker.value = "";
    };
    const attach = iconButton("attach", "Attach files", () => picker.click());
    const buttons = el(
      "div",
      { class: "toolbar" },
      attach,
      picker,
      el("span", { class: "grow" }),
      this.extras,
      this.#sendButton,
    );
    const form = el(
      "form",
      { class: "composer" },
      this.problem.node,
      el("div", { class: "card" }, this.#fileList, this.#text, buttons),
    );
    form.onsubmit = (event) => {
      event.preventDefault();
      attempt(this.#sendButton, () => this.#send(), this.problem);
    };
    form.ondragover = (drag) => drag.dataTransfer?.types.includes("Files") && drag.preventDefault();
    form.ondrop = (drop) => this.#takeFilesOf(drop, drop.dataTransfer);
    return form;
  }

  focus() {
    this.#text.focus({ preventScroll: true });
  }

  /**
   * Put a message back, ahead of what has been written since.
   * @param {Message} message
   */
  restore({ text, files }) {
    this.#text.value = [text, this.#text.value].filter(Boolean).join("\n\n");
    this.#keepFiles([...files, ...this.#files]);
  }

  clear() {
    this.#text.value = "";
    this.#keepFiles([]);
  }

  /**
   * Keep the draft under another place from now on.
   * @param {string} place
   */
  moveTo(place) {
    localStorage.removeItem(this.#keyFor("draft"));
    localStorage.removeItem(this.#keyFor("files"));
    this.#place = place;
    this.#keepFiles(this.#files);
  }

  /** @param {"draft" | "files"} part The files are apart, so that a keystroke does not write them again. */
  #keyFor(part) {
    return storageKey(`${part} ${this.#place}`);
  }

  async #send() {
    const message = { text: this.#text.value, files: this.#files };
    if (!message.text.trim() && message.files.length === 0) return;
    const receipt = await this.#options.send(message, this.#key).catch((error) => {
      if (error instanceof Refusal) this.#keepText(); // under a new key, since the old one would be refused again
      throw error;
    });
    if (this.#text.value.startsWith(message.text))
      this.#text.value = this.#text.value.slice(message.text.length);
    this.#keepFiles(this.#files.filter((file) => !message.files.includes(file)));
    this.#options.onSent(message, receipt);
  }

  /**
   * @param {Event} event
   * @param {DataTransfer | null} transfer
   */
  #takeFilesOf(event, transfer) {
    const isText = transfer?.types.includes("text/plain"); // an office program adds a picture of what was copied
    if (!transfer?.files.length || isText) return;
    event.preventDefault();
    this.#attach([...transfer.files]);
  }

  /** @param {File[]} files */
  async #attach(files) {
    this.problem.show(null);
    try {
      const room = (await this.#options.maxBytes()) * BYTES_PER_CHARACTER;
      for (const file of files) {
        const used = this.#files.reduce((sum, each) => sum + each.data.length * BYTES_PER_CHARACTER, 0);
        if (used + file.size > room) {
          throw new Error(
            `${file.name} is too large. A message's files may have ${(room / 1e6).toFixed(1)} MB in all.`,
          );
        }
        const upload = await uploadOf(file);
        this.#keepFiles([...this.#files, upload]);
      }
    } catch (error) {
      this.problem.show(error);
    }
  }

  #keepText() {
    this.#key = newKey();
    const isEmpty = !this.#text.value && this.#files.length === 0;
    this.#store(this.#keyFor("draft"), isEmpty ? null : { text: this.#text.value, key: this.#key });
  }

  /** @param {Upload[]} files */
  #keepFiles(files) {
    this.#files = files;
    this.#keepText();
    this.#store(this.#keyFor("files"), files.length > 0 ? files : null);
    this.#drawFiles();
  }

  /**
   * @param {string} key
   * @param {unknown} value
   */
  #store(key, value) {
    localStorage.removeItem(key);
    try {
      if (value !== null) localStorage.setItem(key, JSON.stringify(value));
    } catch {
      this.problem.show(
        "The browser has no room to keep all of this draft. Send it before you leave this chat.",
      );
    }
  }

  #drawFiles() {
    const nodes = this.#files.map((file) => {
      const remove = () => {
        this.#keepFiles(this.#files.filter((other) => other !== file));
        this.focus();
      };
      const preview = IMAGE_TYPES.includes(file.type) && thumbnail(file);
      return el(
        "span",
        { class: "attachment" },
        preview,
        fileName(file.name),
        iconButton("close", `Remove ${file.name}`, remove),
      );
    });
    fill(this.#fileList, nodes);
  }
}

/**
 * Enter sends, and with Shift it begins a line. A phone's keyboard has no such Shift, so there it only does that.
 * @param {KeyboardEvent & {target: HTMLTextAreaElement}} key
 */
export function submitOnEnter(key) {
  if (key.key !== "Enter" || key.shiftKey || key.isComposing || matchMedia("(pointer: coarse)").matches)
    return;
  key.preventDefault();
  key.target.form?.requestSubmit();
}

/**
 * @param {File} file
 * @returns {Promise<Upload>}
 */
function uploadOf(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () =>
      resolve({ name: file.name, type: file.type, data: String(reader.result).split(",").at(-1) ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    reader.readAsDataURL(file);
  });
}

// Renders a conversation with a model's Jinja template, as the text that the model was tuned on.
import { checkOptions } from '../../common/arguments';
import { messageOf } from '../../common/errors';
import { snakeCase } from '../../common/names';
import { requirePeer } from '../../common/peers';
import { describe, isArray, isPlainObject } from '../../common/values';
import type { ChatMessage, ChatTemplateOptions } from './types';

interface Template {
  render(variables: Record<string, unknown>): string;
}

const CALL = 'Tokenizer.applyChatTemplate';
const OPTIONS = [
  'addGenerationPrompt',
  'continueFinalMessage',
  'tools',
  'documents',
  'chatTemplate',
  'tokenize',
];

/** A process uses few templates, each many times. */
const MAX_PARSED = 16;
const parsed = new Map<string, Template>();

function parse(source: string): Template {
  if (!parsed.has(source)) {
    const { Template } = requirePeer<{ Template: new (source: string) => Template }>(
      CALL,
      '@huggingface/jinja',
    );
    if (parsed.size === MAX_PARSED) parsed.clear();
    try {
      parsed.set(source, new Template(source));
    } catch (cause) {
      // The parser reads on past its last token.
      const fault = /of undefined/.test(messageOf(cause)) ? 'it ends inside a block' : messageOf(cause);
      throw new SyntaxError(`${CALL}: the chat template is not valid Jinja: ${fault}`, { cause });
    }
  }
  return parsed.get(source)!;
}

function choose(
  own: string | Record<string, string> | null,
  { chatTemplate, tools }: ChatTemplateOptions,
): string {
  const named = new Map(Object.entries(typeof own === 'string' ? { default: own } : (own ?? {})));
  if (chatTemplate != null) return named.get(chatTemplate) ?? chatTemplate;
  const template = (tools && named.get('tool_use')) ?? named.get('default');
  if (template?.trim()) return template;
  throw new Error(
    `${CALL}: the tokenizer has ${template == null ? 'no' : 'an empty'} chat template. Use an instruction-tuned model, or set tokenizer.chatTemplate.`,
  );
}

/** `text` up to the end of the last message's own words. */
function leftOpen(text: string, { content }: ChatMessage): string {
  const words = typeof content === 'string' ? content.trim() : '';
  const start = words ? text.lastIndexOf(words) : -1;
  if (start < 0)
    throw new Error(`${CALL}: continueFinalMessage needs a last message whose text the template shows.`);
  // A template may trim a message, and then its closing spaces are not there to keep.
  const untrimmed = (content as string).trimStart();
  return text.slice(0, start + (text.startsWith(untrimmed, start) ? untrimmed : words).length);
}

/** The text of `messages`, by the model's `own` template unless the options give another. `tokens` are its special ones. */
export function renderChat(
  own: string | Record<string, string> | null,
  tokens: Record<string, string>,
  messages: readonly ChatMessage[],
  options: ChatTemplateOptions,
): string {
  const isMessage = (message: unknown): boolean => isPlainObject(message) && typeof message.role === 'string';
  if (!isArray(messages) || messages.length === 0 || !messages.every(isMessage)) {
    throw new TypeError(`${CALL}: expected an array of { role, content }, received ${describe(messages)}.`);
  }
  const source = choose(own, isPlainObject(options) ? options : {});
  const names = new Set(source.match(/\w+/g));
  const variables = Object.keys(Object(options) as object).filter(
    (key) => !OPTIONS.includes(key) && names.has(snakeCase(key)),
  );
  checkOptions(CALL, options, [...OPTIONS, ...variables]);
  const {
    addGenerationPrompt = false,
    continueFinalMessage = false,
    tools = null,
    documents = null,
  } = options;
  if (addGenerationPrompt && continueFinalMessage) {
    throw new TypeError(
      `${CALL}: addGenerationPrompt opens a new turn, so it cannot go with continueFinalMessage.`,
    );
  }
  const template = parse(source);
  let text: string;
  try {
    text = template.render({
      ...tokens,
      ...Object.fromEntries(variables.map((key) => [snakeCase(key), options[key]])),
      messages,
      tools,
      documents,
      add_generation_prompt: addGenerationPrompt,
    });
  } catch (cause) {
    throw new Error(`${CALL}: the template refused the messages: ${messageOf(cause)}`, { cause });
  }
  return continueFinalMessage ? leftOpen(text, messages[messages.length - 1]) : text;
}

// Fills in templates such as '{epoch}-{val_loss:.2f}'. Only a template's own text can name a folder: a metric's
// name loses its separators, and its value is a number.
import path from 'node:path';
import { escapePattern } from '../../common/names';
import { describe } from '../../common/values';
import type { Metrics } from '../../core';
import { formatNumber, isSpecification } from './format-number';

/** A doubled brace, a `{name}` or `{name:format}`, or a brace that is neither. */
const TOKEN = /\{\{|\}\}|\{([^{}:]+)(?::([^{}]*))?\}|[{}]/g;
const UNSAFE = /[/\\:*?"<>|\p{Cc}]/gu;
const MAX_LENGTH = 1024;

/** Throws unless `name` is a path that stays below the folder that it is joined to. */
export function checkRelative(call: string, name: unknown): void {
  if (typeof name !== 'string' || name === '' || name.length > MAX_LENGTH || name.includes('\0')) {
    throw new TypeError(
      `${call}: filename must be a name of 1 to ${MAX_LENGTH} characters, received ${describe(name)}.`,
    );
  }
  if (path.isAbsolute(name) || name.split(/[/\\]/).includes('..')) {
    throw new TypeError(
      `${call}: the filename ${describe(name)} leads out of dirpath. Give the folder as dirpath.`,
    );
  }
}

/** `template` with each field replaced by its metric, or by 0 if there is none. `equals` also inserts the name. */
export function fillTemplate(call: string, template: string, metrics: Metrics, equals?: string): string {
  const filled = replaceFields(call, template, equals, (name, format) => {
    const isLogged = Object.hasOwn(metrics, name);
    const isInteger = !isLogged || name === 'epoch' || name === 'step';
    return formatNumber(isLogged ? Number(metrics[name]) : 0, format, isInteger);
  });
  checkRelative(call, filled);
  return filled;
}

/** The source of a regular expression for every name that {@link fillTemplate} can make of `template`. */
export function templatePattern(call: string, template: string, equals?: string): string {
  const outline = path.posix.normalize(replaceFields(call, template, equals, () => '\0'));
  return escapePattern(outline).replaceAll('\0', String.raw`[-+ .%\deinaf]+`);
}

function replaceFields(
  call: string,
  template: string,
  equals: string | undefined,
  valueOf: (name: string, format: string) => string,
): string {
  if (typeof template !== 'string' || template.length > MAX_LENGTH) checkRelative(call, template);
  return template.replace(TOKEN, (token, name?: string, format: string = '') => {
    if (token === '{{' || token === '}}') return token[0];
    if (name === undefined || !isSpecification(format)) {
      throw new TypeError(
        `${call}: cannot read ${describe(token)} in the filename ${describe(template)}. ` +
          'Write fields as {epoch}, {step:06d} or {val_loss:.2f}, and double a brace that is meant as text.',
      );
    }
    return (equals === undefined ? '' : name.replace(UNSAFE, '_') + equals) + valueOf(name, format);
  });
}

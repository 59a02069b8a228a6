// Puts a function in front of a method of the user's object, for a while.

/** Makes `replacement` the method `name` of `target`. Gives the function that undoes it. */
export function overrideMethod<T extends object, Name extends keyof T>(
  target: T,
  name: Name,
  replacement: T[Name],
): () => void {
  const own = Object.getOwnPropertyDescriptor(target, name);
  target[name] = replacement;
  return () => {
    if (own) Object.defineProperty(target, name, own);
    else Reflect.deleteProperty(target, name);
  };
}

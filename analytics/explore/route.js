// The page's state, which is stored in the URL fragment because browsers never send that part.

const FILTER_KEY = /^(is|min|max)\.(.+)$/s;
export const GRADES = ["equivalent", "upgrade", "similar"];
export const EMPTY_CONDITION = Object.freeze({ values: [], min: "", max: "" });

/**
 * Parses a fragment such as "#q=ldo&is.maker=Vishay&min.stock=1". `query` is null outside a search,
 * `filters` maps a field name to a condition, and `lifted` names the requirements to ignore.
 */
export function parseRoute(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const filters = new Map();
  for (const [key, text] of parameters) {
    const [, operator, name] = key.match(FILTER_KEY) ?? [];
    if (!name || !text) continue;
    const condition = filters.get(name) ?? EMPTY_CONDITION;
    const values = [...new Set([...condition.values, text])];
    filters.set(name, { ...condition, ...(operator === "is" ? { values } : { [operator]: text }) });
  }
  const page = Number(parameters.get("page"));
  return {
    query: parameters.get("q") ?? (filters.size ? "" : null),
    part: parameters.get("part") || null,
    filters,
    sort: parameters.get("sort") || null,
    page: Number.isSafeInteger(page) && page > 1 ? page : 1,
    minGrade: GRADES.find((grade) => grade === parameters.get("grade")) ?? null,
    user: parameters.get("user") || null,
    lifted: parameters.getAll("lift"),
  };
}

export function formatRoute({ query, part, filters, sort, page, minGrade, user, lifted }) {
  const filterEntries = [...filters].flatMap(([name, { values, min, max }]) => [
    ...values.map((value) => [`is.${name}`, value]),
    [`min.${name}`, min || null],
    [`max.${name}`, max || null],
  ]);
  const entries = [
    ["q", query],
    ["part", part],
    ...filterEntries,
    ["sort", sort],
    ["grade", minGrade],
    ["page", page > 1 ? page : null],
    ["user", user],
    ...lifted.map((name) => ["lift", name]),
  ];
  return `#${new URLSearchParams(entries.filter(([, value]) => value !== null))}`;
}

export const getRoute = () => parseRoute(location.hash);

/** Returns a route that has `fields`, and keeps only the user and the lifted requirements. */
export function createRoute(fields = {}) {
  const { user, lifted } = getRoute();
  return { ...parseRoute(""), user, lifted, ...fields };
}

/** Returns the current route with `fields` replaced, on the first page unless they name one. */
export const updateRoute = (fields) => ({ ...getRoute(), page: 1, ...fields });

/** Returns the current route with the filter `name` replaced by `update(condition)`. */
export function updateFilter(name, update) {
  const { filters } = getRoute();
  const condition = { ...EMPTY_CONDITION, ...update(filters.get(name) ?? EMPTY_CONDITION) };
  return updateRoute({ filters: filters.set(name, condition) });
}

/** Returns the current route without the value `removed` and with `added`; either may be null. */
export const replaceFilterValue = (name, removed, added) =>
  updateFilter(name, ({ values }) => ({
    values: [...values.filter((value) => value !== removed), ...(added ? [added] : [])],
  }));

// Requests to the server. Queries, part ids and user ids are sent only in request bodies, because
// proxies log URLs.

/** `status` is 0 if there was no response. `message` is the API's text, which is not displayed. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The requests of one view, which `signal` aborts together. */
export class ApiClient {
  constructor(signal) {
    this.signal = signal;
  }

  /** Sends a GET request, or a POST request if there is a `body`. */
  async fetchJson(path, body) {
    const options = body && { method: "POST", body: JSON.stringify(body) };
    const response = await fetch(path, { ...options, signal: this.signal }).catch((error) => {
      throw new ApiError(0, error.message);
    });
    if (!response.ok) throw new ApiError(response.status, await response.text());
    return response.json();
  }

  async predict(instance) {
    const { predictions } = await this.fetchJson("predict", { instances: [instance] });
    return predictions[0];
  }
}

let cachedCatalogue = {};

/** Returns the catalogue's summary, whose `getType(name)` is undefined for an unknown field. */
export async function loadCatalogue(client) {
  const versions = JSON.stringify(await client.fetchJson("health"));
  if (versions !== cachedCatalogue.versions) {
    const summary = await client.fetchJson("explore/catalogue");
    const fieldTypes = new Map(Object.entries(summary.fieldTypes));
    cachedCatalogue = { ...summary, versions, getType: (name) => fieldTypes.get(name) };
  }
  return cachedCatalogue;
}

/** Returns the request fields that identify the visitor, with `filter` added to the lifted ones. */
export function buildVisitorFields({ route, catalogue }, visit, filter = {}) {
  const liftedEntries = route.lifted.filter(catalogue.getType).map((name) => [name, null]);
  const conditions = { ...Object.fromEntries(liftedEntries), ...filter };
  return {
    ...(catalogue.model && route.user && { user_id: route.user }),
    ...(catalogue.model && visit.length && { history: visit.map((part) => part.componentId) }),
    ...(Object.keys(conditions).length && { filter: conditions }),
  };
}

// Serves npm's oidc-provider on loopback. Arguments: the package's directory, and options as JSON.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const options = JSON.parse(process.argv[3]);
const { default: Provider } = await import(pathToFileURL(`${process.argv[2]}/lib/index.js`));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${options.port}`, {
  clients: options.clients,
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["a-cookie-key-for-tests"] },
  scopes: ["openid", "offline_access", "tools"],
  claims: { profile: ["preferred_username", "groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...options.accounts[sub], sub }) }),
  extraTokenClaims: (_, token) => options.accounts[token.accountId],
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  expiresWithSession: () => false,
  rotateRefreshToken: true,
  ttl: { AccessToken: options.access_token_seconds },
  features: {
    // The built-in pages load a font from the internet.
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({
        audience,
        scope: "tools",
        accessTokenFormat: "jwt",
      }),
    },
  },
});

const counts = {};
provider.on("grant.success", ({ oidc }) => {
  counts[oidc.params.grant_type] = (counts[oidc.params.grant_type] ?? 0) + 1;
});

/** Shows a form with the input `login`. Submitting it signs in, and consents to everything. */
async function handleInteraction(request, response) {
  const { params, session } = await provider.interactionDetails(request, response);
  const accountId = session?.accountId ?? new URLSearchParams(await text(request)).get("login");
  if (!accountId) {
    response.setHeader("content-type", "text/html");
    const input = '<label>Login <input name="login"></label>';
    response.end(`<form method="post">${input}<button>Sign in</button></form>`);
    return;
  }
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope ?? "");
  for (const resource of [params.resource ?? []].flat()) grant.addResourceScope(resource, "tools");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
}

const handleProtocol = provider.callback();
createServer((request, response) => {
  if (request.url === "/grant_counts") {
    response.end(JSON.stringify(counts));
  } else if (request.url.startsWith("/interaction/")) {
    handleInteraction(request, response).catch((error) => response.writeHead(500).end(`${error}`));
  } else {
    handleProtocol(request, response);
  }
}).listen(options.port, "127.0.0.1");

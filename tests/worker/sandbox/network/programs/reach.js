// Prints what the server at a name's port 443 sends, or why it can't be reached.
// `resolve4` asks c-ares, where `lookup` would ask the C library. With no name, it serves HTTP.
const [name] = process.argv.slice(2);
const words = { ENOTFOUND: "no such name", EACCES: "refused" };
const fail = (error) => process.stdout.write(words[error.code] ?? error.code);

if (name) {
  require("dns").resolve4(name, (error, addresses) => {
    if (error) fail(error);
    else require("net").connect(443, addresses[0]).on("error", fail).pipe(process.stdout);
  });
} else {
  const answer = (request, reply) => reply.end(request.socket.remoteAddress.replace("::ffff:", ""));
  require("http").createServer(answer).listen(8080);
}

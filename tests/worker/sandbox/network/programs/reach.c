/* Prints what the server at a name's port 443 sends, or why it can't be reached. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
    char text[100] = "";
    int error = getaddrinfo(arguments[1], "443", &wanted, &found);
    if (error) return printf("%s", error == EAI_NONAME ? "no such name" : gai_strerror(error)), 0;
    int client = socket(found->ai_family, SOCK_STREAM, 0);
    if (connect(client, found->ai_addr, found->ai_addrlen)) return printf("refused"), 0;
    read(client, text, sizeof text - 1);
    printf("%s", text);
}

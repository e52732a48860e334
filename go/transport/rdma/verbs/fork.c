/* A provider maps its queues and doorbells from the device's file. A forked child that kept those
 * mappings would keep the file open, and with it the parent's queue pairs and pinned memory, even
 * after the parent's death. This runs in the child, so it calls only what is async-signal-safe. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim.h"

static uintptr_t parse_hex(const char **text) {
  for (uintptr_t value = 0;;) {
    char digit = *(*text)++;
    if (digit == '-' || digit == ' ' || digit == '\0') return value;
    value = value << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
  }
}

/* The mapping is covered rather than removed, since another library's destructor may touch it. */
static void cover(const char *line) {
  if (strstr(line, " /dev/infiniband/uverbs") == NULL) return;
  uintptr_t start = parse_hex(&line), end = parse_hex(&line);
  mmap((void *)start, end - start, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void in_child(void) {
  int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (maps < 0) return;
  char chunk[4096], line[128]; /* the path starts within that much of a line */
  size_t length = 0;
  for (ssize_t count; (count = read(maps, chunk, sizeof chunk)) > 0;) {
    for (ssize_t i = 0; i < count; i++) {
      if (chunk[i] == '\n') {
        line[length] = '\0', length = 0;
        cover(line);
      } else if (length < sizeof line - 1) {
        line[length++] = chunk[i];
      }
    }
  }
  close(maps);
}

void shim_watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

/* A stand-in for libascend_trace.so, which takes over signals as it is loaded. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static struct sigaction displaced[32];

static void handle(int number) {
  sigaction(number, &displaced[number], NULL);
  raise(number);
}

__attribute__((constructor)) static void take_over(void) {
  const char *setting = getenv("ASCEND_COREDUMP_SIGNAL");
  int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGINT, SIGTERM, SIGQUIT, SIGABRT};
  if (setting && strcmp(setting, "none") == 0) return;
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
    sigaction(numbers[i], &(struct sigaction){.sa_handler = handle}, &displaced[numbers[i]]);
  }
}

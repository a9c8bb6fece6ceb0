name: router
version: 1.0.0
description: Sends a message to the right agent, and says why.
exports:
  - name: route
    handler: par_router.main:route
  - name: explain
    handler: par_router.main:explain
calls: ["*"]  # a caller can reach only the routes below, and those the operator adds
model: true
resources: {memory: 256MB}
timeout: 10m

settings:
  default: chat
  use_model: true
  routes:
    chat:
      agent: chat
      export: chat
      description: Conversation, questions, explanations, prose, and anything no other route fits.
      input:
        message: $message
        conversation_id: $conversation_id
        conversation_history: $conversation_history
    coder:
      agent: coder
      export: generate
      description: The user wants Python code written, fixed, refactored or given tests.
      tools: [execute_goal]
      input:
        goal_text: implement_feature
        context: {requirements: $message, constraints: [no network, pure stdlib]}
        files: $files
      rules:  # 2 points choose a route; 1 point leaves it to the model
        asks for code:
          points: 2
          patterns:
            - "@write|@change ... @code"
            - "@write ... python|py"
            - "@want a|an|some ... @code that|which|to|for"
            - "@want|@change ... python|py ... @maybe_code|code"
            - "@write|@want a|an ... @maybe_code ... that|which|to|with ... @computing"
            - "@change this|my|the code"
            - "@change ... to python"
            - "^ code a|an|me|up"
            - "^ a|an function that|which|to"
            - "@write tests for"
            - "in python ... show me ... code"
            - "write|generate ... code to|that|which|for"
            - "implement ... @computing"
            - "@write|@change ... ```"
            - "refactor|debug this|my|the"
            - "python @maybe_code|@code|code that|which|to|for"
        may ask for code:
          points: 1
          patterns:
            - "@write|@change ... @maybe_code|code"
            - "implement|refactor|debug|traceback|python|py|pytest|regex|```"
            - "def ... return"
            - "@code"
        asks for an explanation:
          points: -1
          patterns:
            - "^ explain|describe|why|when|who|which|should|is|are|does"
            - "^ what is|are|does|s|makes"
            - "difference between"
        names something else:
          points: -2
          patterns:
            - "@write @article @prose"
            - "code of conduct|ethics"
        uses a word in its everyday sense:
          points: -1
          patterns: ["function|functions of"]
        names another language:
          points: -1
          patterns: ["in|a|an|some @other_language"]

  words:
    write: [write, create, make, build, generate, implement, develop, code up, code me, code a,
            put together, whip up, add, give me, show me]
    change: [fix, debug, refactor, rewrite, optimize, optimise, patch, port, convert, simplify,
             clean up, speed up, modify, extend, update]
    article: [a, an, me a, me an, a short, me a short]
    want: [need, want, would like, d like, looking for]
    code: [function, functions, unit test, unit tests, pytest, test cases, regex,
           regular expression, decorator, dataclass, context manager, parser, cli, command line,
           algorithm, type hints, docstrings, snippet, iterator, one liner, list comprehension]
    maybe_code: [class, script, program, module, method, tests, generator, tool, library, helper,
                 utility, bug, loop, app]
    computing: [string, strings, integer, integers, dict, dictionary, array, json, csv, file,
                files, directory, returns, prints, parses, methods, cache, queue, stack, heap,
                linked list, tree, trie, graph, hash, sort, quicksort, mergesort, binary search,
                fibonacci, factorial, prime, primes, matrix, recursion, api]
    prose: [poem, story, essay, email, letter, haiku, song, joke, blog post, article, speech,
            summary, study plan, limerick]
    other_language: [javascript, typescript, java, rust, golang, ruby, php, kotlin, swift, bash,
                     powershell, sql, c++, "c#"]

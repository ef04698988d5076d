from tfrecord.cli import main

raise SystemExit(main())
